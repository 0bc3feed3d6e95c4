/* A process's coming and going. */
#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/shortcut/shortcut.h"
#include "daemon/adapter/verbs/doorbell.h"
#include "daemon/adapter/verbs/handlers.h"
#include "daemon/adapter/verbs/verbs.h"
#include "ipc/advice.h"

static void init_robust_mutex(pthread_mutex_t *mutex)
{
	pthread_mutexattr_t attr;

	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(mutex, &attr);
	pthread_mutexattr_destroy(&attr);
}

/*
 * The daemon holds the fabric page's mutex for as long as it lives, so the kernel tells programs if
 * it dies.
 */
static bool make_pages(struct adapters *adapters, struct segment **cpu_page)
{
	struct fabric_page *page;

	if (!*cpu_page)
		*cpu_page = segment_new(&adapters->segments, sizeof(struct cpu_page), true);
	if (!*cpu_page || adapters->fabric_page)
		return *cpu_page;
	adapters->fabric_page = segment_new(&adapters->segments, sizeof(*page), false);
	if (!adapters->fabric_page)
		return false;
	page = (struct fabric_page *)adapters->fabric_page->base;
	page->profile = adapters->fabric->profile;
	page->epoch = 1;
	init_robust_mutex(&page->daemon);
	pthread_mutex_lock(&page->daemon);
	return true;
}

/* Every process has been told by ALERT_DEAD, so the mutex has done its work. */
void adapters_free_pages(struct adapters *adapters)
{
	if (adapters->fabric_page)
		pthread_mutex_unlock(&((struct fabric_page *)adapters->fabric_page->base)->daemon);
	segment_free(adapters->fabric_page);
	segment_free(adapters->cpu_page);
	segment_free(adapters->guests_cpu_page);
}

void process_review_alert(struct process *process)
{
	bool ask = false;

	MODULES_WITH(process->adapters->fabric, module, watches_fast_calls)
		ask = ask || module->watches_fast_calls(process->client->host);
	process->page->alert = ask ? ALERT_ASK : 0;
	if (ask && client_foresight(process->client))
		client_foresight(process->client)->nonce = 0;
}

static struct process *process_new(struct adapters *adapters, struct client *client)
{
	int doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct arena *arena = arena_new(&adapters->segments);
	struct block *block =
		doorbell < 0 ? NULL : block_new(arena, BLOCK_PLAIN, sizeof(struct process_page));
	struct process *process;

	if (!block) {
		arena_close(arena, true);
		if (doorbell >= 0)
			close(doorbell);
		return NULL;
	}
	process = g_new(struct process, 1);
	*process = (struct process){
		.adapters = adapters,
		.client = client,
		.arena = arena,
		.page_block = block,
		.page = block->memory,
		.objects = g_ptr_array_new(),
		.spare_ids = g_array_new(false, false, sizeof(uint32_t)),
	};
	g_ptr_array_add(process->objects, NULL);
	memory_add_process(process);
	shortcut_add_process(process);
	init_robust_mutex(&process->page->alive);
	process_review_alert(process);
	doorbell_start(process, doorbell);
	g_hash_table_insert(adapters->processes, GUINT_TO_POINTER(client->id), process);
	return process;
}

int verb_join(struct verb *verb)
{
	struct adapters *adapters = verb->adapters;
	struct client *client = verb->client;
	struct segment **cpu_page =
		client->guest ? &adapters->guests_cpu_page : &adapters->cpu_page;

	if (!client->process && make_pages(adapters, cpu_page))
		client->process = process_new(adapters, client);
	if (!client->process) {
		verb->reply.join.cause = errno;
		return verb_refuse(verb, ENOMEM, "the daemon cannot make shared memory (%s): %s",
				   g_strerror(errno), advice_on_shared_memory(-errno));
	}
	memcpy(client->observers, verb->request.observers, sizeof(client->observers));
	TRACE(adapters, process_joined, client->process);
	verb->reply.join.explained = client->process->explained;
	verb->reply.join.checked = client->process->checked;
	verb->reply.join.page = client->process->page_block->ref;
	verb->reply.join.fabric = adapters->fabric_page->id;
	verb->reply.join.cpus = (*cpu_page)->id;
	verb->reply.join.id = client->id;
	verb->fd = client->process->doorbell.fd;
	return 0;
}

/* Its own queues, and what holds no program's data. Of those it can write only the guests' page. */
static bool guest_may_map(const struct process *guest, const struct segment *segment)
{
	const struct adapters *adapters = guest->adapters;

	HOST_DEVICES_FOREACH(guest->client->host, device)
		if (device->adapter && segment == device->adapter->keys)
			return true;
	return arena_has(guest->arena, segment) || segment == adapters->guests_cpu_page ||
	       segment == adapters->fabric_page;
}

int verb_map_segment(struct verb *verb)
{
	const struct segment *segment =
		segment_find(&verb->adapters->segments, verb->request.segment);

	if (!segment || (verb->client->guest && !guest_may_map(verb->owner, segment)))
		return -ENOENT;
	verb->reply.segment.size = segment->size;
	verb->reply.segment.writable = segment->writable;
	verb->fd = segment->fd;
	return 0;
}

int verb_give_maps(struct verb *verb)
{
	if (verb->message->fd_count != 1 || !fd_is_in_proc(verb->message->fds[0]))
		return -EBADF;
	memory_set_maps(verb->owner, message_take_fd(verb->message, 0));
	return 0;
}

/* A process that was cut off but lives on flushes its own queues, so their contents are kept. */
void process_leave(struct client *client)
{
	struct process *process = client->process;

	if (!process)
		return;
	engines_drain(process->adapters);
	arena_close(process->arena, memory_is_gone(client->memory));
	while (process->contexts.length)
		object_destroy(g_queue_peek_head(&process->contexts));
	process->page->alert = ALERT_DEAD;
	TRACE(process->adapters, process_freed, process);
	put_off_forget(process);
	shortcut_remove_process(process);
	memory_remove_process(process);
	doorbell_stop(process);
	block_put(process->page_block);
	g_hash_table_remove(process->adapters->processes, GUINT_TO_POINTER(client->id));
	g_free(process->allowances);
	g_array_unref(process->spare_ids);
	g_ptr_array_unref(process->objects);
	g_clear_pointer(&client->process, g_free);
}
