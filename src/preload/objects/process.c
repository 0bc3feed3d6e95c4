#include "preload/objects/process.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/advice.h"
#include "preload/hooks/unlocked.h"
#include "preload/objects/alias.h"
#include "preload/objects/event_pipe.h"
#include "preload/objects/mapping.h"
#include "preload/objects/peer.h"
#include "preload/objects/queues.h"

void call_init(struct call *call, enum verbs_op op, uint32_t object_id, uintptr_t site)
{
	memset(call, 0, sizeof(*call));
	call->request.op = op;
	call->request.object_id = object_id;
	call->request.site = site;
	call->fd = -1;
}

/* The thread that held it may have ended, so any thread that comes by takes it again. */
static void hold_alive_mutex(struct process_page *page)
{
	if (!(robust_word(&page->alive) & FUTEX_TID_MASK) &&
	    pthread_mutex_trylock(&page->alive) == EOWNERDEAD)
		pthread_mutex_consistent(&page->alive);
}

int call_daemon(struct process *process, struct call *call)
{
	struct message message;
	int status;

	if (process_inherited(process))
		return refuse_inherited("a verb", call->request.site);
	if (process->page)
		hold_alive_mutex(process->page);
	call->request.site = process_site(process, call->request.site);
	process->has_queued = false;
	message_init(&message, MSG_VERBS, &call->request, sizeof(call->request));
	if (call->give)
		message_add_fd(&message, *call->give);
	status = session_call(process->session, &message);
	if (message.length == sizeof(call->reply)) {
		memcpy(&call->reply, message.body, sizeof(call->reply));
		call->fd = message_take_fd(&message, 0);
		call->answered = true;
	}
	message_close_fds(&message);
	return status == -ENODEV ? EIO : -status;
}

int call_create(struct process *process, struct call *call, struct object *object)
{
	int error = call_daemon(process, call);

	if (error == EMFILE && call->reply.object_id)
		object_destroy(&(struct object){ process, call->reply.object_id }, 0);
	if (error)
		return error;
	object->id = call->reply.object_id;
	object->process = process;
	return 0;
}

int call_destroy(const struct object *object, struct call *call)
{
	int error = call_daemon(object->process, call);

	if (process_inherited(object->process))
		return error;
	aliases_tidy(object->process);
	if (error != EIO || call->answered)
		return error;
	call->reply.destroy.async_events = call->request.destroy.async_events;
	call->reply.destroy.completion_events = call->request.destroy.completion_events;
	return 0;
}

int object_destroy(const struct object *object, uintptr_t site)
{
	struct call call;

	call_init(&call, VERBS_DESTROY, object->id, site);
	return call_destroy(object, &call);
}

static void begin_report(struct call *call, enum report_kind kind, const char *verb, uintptr_t site,
			 int error)
{
	call_init(call, VERBS_REPORT, NO_OBJECT, site);
	call->request.report.kind = kind;
	call->request.report.error = error;
	snprintf(call->request.report.call, sizeof(call->request.report.call), "%s", verb);
}

int refuse_inherited(const char *verb, uintptr_t site)
{
	struct process *process = process_get();
	struct call call;

	begin_report(&call, REPORT_INHERITED, verb, site, EIO);
	if (process)
		call_daemon(process, &call);
	return verb_result(EIO);
}

int refuse_as(enum report_kind kind, struct process *process, const char *verb, uintptr_t site,
	      int error, const char *format, ...)
{
	va_list arguments;
	struct call call;

	if (kind == REPORT_LIMIT && !process->explained)
		return verb_result(error);
	begin_report(&call, kind, verb, site, error);
	va_start(arguments, format);
	vsnprintf(call.request.report.reason, sizeof(call.request.report.reason), format,
		  arguments);
	va_end(arguments);
	call_daemon(process, &call);
	return verb_result(error);
}

uint32_t object_publish(struct object *object, const struct ibv_context *context)
{
	object->given.context = context;
	object->given.handle = object->id;
	return object->id;
}

int object_check_intact(const struct object *object, const struct ibv_context *context,
			uint32_t handle, const char *verb, uintptr_t site)
{
	struct process *process;

	if (context == object->given.context && handle == object->given.handle)
		return 0;
	process = process_get();
	if (!process)
		return verb_result(ENOENT);
	return refuse(process, verb, site, ENOENT,
		      "an object's `handle` or `context` is not the one that it was made with");
}

int object_check(const struct object *object, const struct ibv_context *context, uint32_t handle,
		 const char *verb, uintptr_t site)
{
	if (object_check_intact(object, context, handle, verb, site))
		return ENOENT;
	return process_inherited(object->process) ? refuse_inherited(verb, site) : 0;
}

int ask_daemon(const struct object *object, const char *verb, uintptr_t site)
{
	struct call call;

	call_init(&call, VERBS_ASK, object->id, site);
	snprintf(call.request.report.call, sizeof(call.request.report.call), "%s", verb);
	return verb_result(call_daemon(object->process, &call));
}

void ring_doorbell(const struct object *object)
{
	static const uint64_t one = 1;
	struct process *process = object->process;

	if (doorbell_ring(process->page, object->id) && private_fd_valid(&process->doorbell))
		syscall(SYS_write, process->doorbell.fd, &one, sizeof(one));
}

void tell_of_post(const struct object *queue, bool sends, uintptr_t site)
{
	struct call call;

	call_init(&call, VERBS_POSTED, queue->id, site);
	call.request.posted.sends = sends;
	call.request.posted.retired = container_of(queue, struct queues, object)->retired;
	call_daemon(queue->process, &call);
	queue->process->posts++;
	queue->process->sends += sends;
	if (sends)
		queue->process->holding = true;
}

void *fail_with(int error, void *memory)
{
	free(memory);
	errno = error;
	return NULL;
}

static int map_pages(struct process *process, const struct verbs_reply *reply)
{
	process->fabric = mapping_get(process, (struct shm_ref){ reply->join.fabric });
	process->cpus = mapping_get(process, (struct shm_ref){ reply->join.cpus });
	if (!process->fabric || !process->cpus)
		return errno;
	process->profile = process->fabric->profile;
	process->page = mapping_get(process, reply->join.page);
	if (!process->page)
		return errno;
	process->queues = unlocked_map_tables(LIMIT_OBJECTS * sizeof(*process->queues));
	return process->queues ? 0 : errno;
}

void process_tell_shortage(const char *what, int error)
{
	static atomic_bool told;

	if (!atomic_exchange(&told, true))
		session_complain("cannot open the device, since %s (%s): %s", what, strerror(error),
				 advice_on_shared_memory(-error));
}

static int join(struct process *process)
{
	struct call call;
	int error;

	call_init(&call, VERBS_JOIN, NO_OBJECT, 0);
	observer_ids_read(call.request.observers, session_placement()->observers);
	error = call_daemon(process, &call);
	if (call.reply.join.cause)
		process_tell_shortage("the daemon cannot make shared memory",
				      call.reply.join.cause);
	else if (error == EMFILE)
		process_tell_shortage("no descriptor is left", error);
	if (error)
		return error;
	process->id = call.reply.join.id;
	process->explained = call.reply.join.explained;
	process->checked = call.reply.join.checked;
	private_fd_close(&process->doorbell);
	private_fd_adopt(&process->doorbell, call.fd);
	error = map_pages(process, &call.reply);
	if (error && error != EIO)
		process_tell_shortage("its shared memory cannot be mapped", error);
	process->joined = !error;
	return error;
}

static struct process *process_of(struct session *session)
{
	/* Acquire: pairs with the exchange below, by which another thread published its process. */
	void *known = __atomic_load_n(&session->verbs, __ATOMIC_ACQUIRE);
	struct process *process;

	if (known)
		return known;
	process = calloc(1, sizeof(*process));
	if (!process)
		return NULL;
	process->session = session;
	pthread_mutex_init(&process->lock, NULL);
	pthread_mutex_init(&process->peers_lock, NULL);
	pthread_mutex_init(&process->answers_lock, NULL);
	TAILQ_INIT(&process->mappings);
	if (__atomic_compare_exchange_n(&session->verbs, &known, process, false, __ATOMIC_ACQ_REL,
					__ATOMIC_ACQUIRE))
		return process;
	free(process);
	return known;
}

/* Leak checkers do not look in the session's page, so they find the process from here. */
static struct process *volatile newest;

static struct process *_Atomic checked;

struct process *process_if_checked(void)
{
	struct process *process = checked;

	return process && !process_inherited(process) ? process : NULL;
}

static void close_parents_descriptors(void)
{
	if (!newest)
		return;
	private_fd_close(&newest->doorbell);
	peers_close_mem_fds(newest);
	event_pipes_close(newest);
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
	pthread_atfork(NULL, NULL, close_parents_descriptors);
}

struct process *process_get(void)
{
	struct session *session = session_get();
	struct process *process = session ? process_of(session) : NULL;
	int error = 0;

	if (!process)
		return NULL;
	pthread_mutex_lock(&process->lock);
	if (!process->joined) {
		newest = process;
		error = join(process);
		checked = !error && process->checked ? process : NULL;
	}
	pthread_mutex_unlock(&process->lock);
	return error ? fail_with(error, NULL) : process;
}
