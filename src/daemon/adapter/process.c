/* A process's coming and going, and its doorbell. */
#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/adapter/check.h"
#include "daemon/adapter/handlers.h"
#include "daemon/adapter/mappings.h"
#include "daemon/adapter/queues.h"
#include "daemon/fault/fault.h"

/* By then a process whose threads were killed has lost its memory too. */
#define EXIT_TIME (100 * MILLISECOND)

static GHashTable *clients; /* by id */
static struct segment *fabric_page;
static struct segment *cpu_page;

struct adapter_client *client_by_id(uint32_t id)
{
	return clients ? g_hash_table_lookup(clients, GUINT_TO_POINTER(id)) : NULL;
}

/* Address 0 is not mapped, which is an error; only a process with no memory gives 0. */
bool memory_is_gone(int handle)
{
	char byte;

	return pread(handle, &byte, 1, 0) == 0;
}

bool client_lives(struct adapter_client *client)
{
	int word = robust_word(&client->page->alive);

	if (client->dying || !(word & FUTEX_OWNER_DIED)) {
		client->marked_time = 0;
		return !client->dying;
	}
	client->dying = memory_is_gone(client->client->memory);
	if (!client->marked_time)
		client->marked_time = clock_now();
	else if (!client->dying && clock_now() - client->marked_time > EXIT_TIME)
		__atomic_compare_exchange_n(&client->page->alive.__data.__lock, &word, 0, false,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	return !client->dying;
}

static void answer(void *client, uint32_t handle)
{
	struct object *object = object_at(client, handle);

	if (object && object->kind == OBJECT_CQ)
		cq_deliver((struct cq *)object);
	if (object && object->kind == OBJECT_QP) {
		gates_deliver((struct qp *)object);
		engine_wake((struct qp *)object);
	}
}

void process_answer_doorbell(struct adapter_client *client)
{
	object_set_visit(&client->page->bells, client->objects->len, true, answer, client);
	if (client->page->watching_arms)
		arming_watch(client);
}

static void on_doorbell(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct adapter_client *client = container_of(watcher, struct adapter_client, doorbell);
	eventfd_t count;

	eventfd_read(watcher->fd, &count);
	client->page->rung = 0;
	process_answer_doorbell(client);
}

static void init_robust_mutex(pthread_mutex_t *mutex)
{
	pthread_mutexattr_t attr;

	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(mutex, &attr);
	pthread_mutexattr_destroy(&attr);
}

/* It stays mapped and locked until the daemon's end, which is how programs learn of that. */
static bool make_fabric_page(void)
{
	if (fabric_page)
		return true;
	if (!cpu_page)
		cpu_page = segment_new(sizeof(struct cpu_page), true);
	fabric_page = cpu_page ? segment_new(getpagesize(), false) : NULL;
	if (!fabric_page)
		return false;
	init_robust_mutex(&((struct fabric_page *)fabric_page->base)->daemon);
	pthread_mutex_lock(&((struct fabric_page *)fabric_page->base)->daemon);
	clients = g_hash_table_new(NULL, NULL);
	return true;
}

static void free_adapter(struct adapter *adapter)
{
	segment_free(adapter->keys);
	segment_free(adapter->locks);
	g_hash_table_unref(adapter->qps);
	g_hash_table_unref(adapter->xrc_srqs);
	g_hash_table_unref(adapter->key_records);
	g_clear_pointer(&adapter->groups, g_hash_table_unref);
	g_queue_clear(&adapter->spare_keys);
	g_free(adapter);
}

/* Hosts start their QP numbers apart, so that a number used on the wrong host is noticed. */
static bool make_adapter(struct host *host)
{
	struct adapter *adapter;

	if (host->adapter)
		return true;
	adapter = g_new0(struct adapter, 1);
	adapter->host = host;
	adapter->keys = segment_new(sizeof(struct key_table), false);
	adapter->locks = segment_new(sizeof(struct atomic_locks), true);
	adapter->qps = g_hash_table_new(NULL, NULL);
	adapter->xrc_srqs = g_hash_table_new(NULL, NULL);
	adapter->key_records = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	adapter->last_qpn = host->number << 8;
	if (adapter->keys && adapter->locks)
		host->adapter = adapter;
	else
		free_adapter(adapter);
	return host->adapter;
}

static struct adapter_client *make_client(struct client *client)
{
	int doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct arena *arena = arena_new();
	struct block *block =
		doorbell < 0 ? NULL : block_new(arena, BLOCK_PLAIN, sizeof(struct process_page));
	struct adapter_client *made;

	if (!block) {
		arena_close(arena, true);
		if (doorbell >= 0)
			close(doorbell);
		return NULL;
	}
	made = g_new(struct adapter_client, 1);
	*made = (struct adapter_client){
		.client = client,
		.adapter = client->host->adapter,
		.arena = arena,
		.page_block = block,
		.page = block->memory,
		.maps = -1,
		.objects = g_ptr_array_new(),
		.spare_handles = g_array_new(false, false, sizeof(uint32_t)),
		.handles = g_hash_table_new(NULL, NULL),
		.reaches = g_hash_table_new(NULL, NULL),
		.sites = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)json_decref),
	};
	g_ptr_array_add(made->objects, NULL);
	init_robust_mutex(&made->page->alive);
	made->page->alert = faults_watch_fast_calls(client->host) ? ALERT_ASK : 0;
	ev_io_init(&made->doorbell, on_doorbell, doorbell, EV_READ);
	ev_io_start(EV_DEFAULT, &made->doorbell);
	g_hash_table_insert(clients, GUINT_TO_POINTER(client->id), made);
	return made;
}

int verb_join(struct verb *verb)
{
	struct client *client = verb->client;

	if (!client->adapter && make_fabric_page() && make_adapter(client->host))
		client->adapter = make_client(client);
	if (!client->adapter)
		return verb_refuse(verb, ENOMEM, "the daemon is out of memory or descriptors: %s",
				   g_strerror(errno));
	memcpy(client->observers, verb->request.observers, sizeof(client->observers));
	check_begin(client->adapter);
	verb->reply.join.checked = client->adapter->checks;
	verb->reply.join.page = client->adapter->page_block->ref;
	verb->reply.join.fabric = fabric_page->id;
	verb->reply.join.cpus = cpu_page->id;
	verb->reply.join.id = client->id;
	verb->fd = client->adapter->doorbell.fd;
	return 0;
}

int verb_map_segment(struct verb *verb)
{
	const struct segment *segment = segment_find(verb->request.segment);

	if (!segment)
		return -ENOENT;
	verb->reply.segment.size = segment->size;
	verb->reply.segment.writable = segment->writable;
	verb->fd = segment->fd;
	return 0;
}

/* A process that lives on flushes from its queues, so they are left as they are. */
void process_leave(struct client *client)
{
	struct adapter_client *leaving = client->adapter;

	if (!leaving)
		return;
	engine_settle();
	arena_close(leaving->arena, memory_is_gone(client->memory));
	while (leaving->contexts.length)
		object_destroy(g_queue_peek_head(&leaving->contexts));
	leaving->page->alert = ALERT_DEAD;
	check_end(leaving);
	timer_stop(&leaving->arming_tick);
	handles_close(leaving);
	mappings_close(leaving);
	ev_io_stop(EV_DEFAULT, &leaving->doorbell);
	close(leaving->doorbell.fd);
	block_put(leaving->page_block);
	g_hash_table_remove(clients, GUINT_TO_POINTER(client->id));
	g_hash_table_unref(leaving->handles);
	g_hash_table_unref(leaving->reaches);
	g_hash_table_unref(leaving->sites);
	g_array_unref(leaving->spare_handles);
	g_ptr_array_unref(leaving->objects);
	g_clear_pointer(&client->adapter, g_free);
}

void process_stop_all(void)
{
	for (unsigned int i = 0; i < fabric.host_count; i++)
		g_clear_pointer(&fabric.hosts[i].adapter, free_adapter);
}
