/*
 * This process as the adapter knows it, and the calls that go to the daemon.
 *
 * Locks are taken in this order: the process's, a channel's, a CQ's, a QP's send and then its
 * receive queue's, then a peer's or the aliases', then peers_lock.
 */
#pragma once

#include <errno.h>
#include <sys/queue.h>
#include <sys/single_threaded.h>

#include "base/container_of.h"
#include "ipc/keys.h"
#include "ipc/pages.h"
#include "ipc/verbs.h"
#include "preload/session.h"
#include "preload/site.h"

/* In a verb: where the program called it. */
#define CALL_SITE ((uintptr_t)__builtin_return_address(0))

struct process {
	struct session *session;
	const struct fabric_page *fabric;
	struct process_page *page;
	struct cpu_page *cpus;
	uint32_t id; /* the daemon's */
	struct private_fd doorbell;

	pthread_mutex_t lock;
	bool joined;
	bool explained;	     /* by --explain or --check, which want the user's own lines */
	bool checked;	     /* by --check */
	atomic_bool holding; /* under --check, the daemon holds requests until we wait for them */
	atomic_uint posts;   /* under --check, how many there have been */
	atomic_uint sends;   /* of those */
	LIST_HEAD(, qp) qps;
	LIST_HEAD(, cq) cqs;
	LIST_HEAD(, srq) srqs;
	LIST_HEAD(, mapped_keys) mapped_keys;
	/* By object id, for completions. Mostly untouched pages. */
	struct queues *_Atomic *queues;

	pthread_mutex_t peers_lock;
	TAILQ_HEAD(, mapping) mappings;
	unsigned int idle_mappings;
	LIST_HEAD(, peer) peers;
	unsigned int mem_fd_count;
	struct aliases *_Atomic aliases; /* NULL until a peer's shared memory is reached */
	atomic_bool has_queued; /* a request for the engine, since the last call to the daemon */
	atomic_uint mappable_regions; /* our own that have KEY_MAPPABLE */
	LIST_HEAD(, event_pipe) event_pipes;
	atomic_uint event_fd_count;

	pthread_mutex_t answers_lock; /* for what contexts and PDs remember; held over no call */

	struct profile profile; /* a copy, since a forked child does not have the fabric's page */
};

/* Anything that the daemon knows by an object id. */
struct object {
	struct process *process;
	uint32_t id;
	/* What the program was given in the public members of these names. */
	struct {
		const struct ibv_context *context;
		uint32_t handle;
	} given;
};

/* A verb on its way to the daemon and back. */
struct call {
	struct verbs_request request;
	struct verbs_reply reply;
	const int *give; /* a descriptor to send along, or NULL */
	int fd;		 /* the one that came back */
	bool answered;
};

/* Joins the fabric on first use, and again after a fork. NULL with errno set if that fails. */
struct process *process_get(void);
/* Tells standard error, once, what kept the device from opening and how to mend it. */
void process_tell_shortage(const char *what, int error);
/* The process if it has joined and is under --check, else NULL. It takes no lock. */
struct process *process_if_checked(void);

/* The parent of a forked child made it: its shared memory is not mapped here. */
static inline bool process_inherited(const struct process *process)
{
	return !process->session->live;
}

static inline const struct profile *process_profile(const struct process *process)
{
	return &process->profile;
}

/* The site to give the daemon for a call that is under way. */
static inline uintptr_t process_site(const struct process *process, uintptr_t site)
{
	return process->explained ? site_of_user(site) : site;
}

/* A set of enum process_alert. With ALERT_DEAD, the acquire shows the daemon's last entries. */
static inline uint32_t process_alert(const struct process *process)
{
	return atomic_load_explicit(&process->page->alert, memory_order_acquire) |
	       (holder_died(&process->fabric->daemon) ? ALERT_DEAD : 0);
}

/*
 * The fabric's epoch (ipc/pages.h), to be read before a call whose answer will be remembered. It is
 * 0 while the daemon must hear of every call, and then nothing that is remembered may be used.
 */
static inline uint64_t process_epoch(const struct process *process)
{
	return process->checked || process_alert(process) ? 0 : process->fabric->epoch;
}

/* For the data path's short sections, in which no thread can be started. */
static inline bool lock_if_threaded(pthread_mutex_t *mutex)
{
	return !__libc_single_threaded && !pthread_mutex_lock(mutex);
}

static inline void unlock_if(bool locked, pthread_mutex_t *mutex)
{
	if (locked)
		pthread_mutex_unlock(mutex);
}

/* Zeroes the call, padding too, and sets what every request has. */
void call_init(struct call *call, enum verbs_op op, uint32_t object_id, uintptr_t site);
/* Returns 0 or a positive errno, as verbs do: EIO if the daemon has gone. */
COLD int call_daemon(struct process *process, struct call *call);
/* Makes an object. Its id is in `object` if this returns 0. */
int call_create(struct process *process, struct call *call, struct object *object);
/* Destroys one. That succeeds with no daemon; then the reply repeats the request's counts. */
int call_destroy(const struct object *object, struct call *call);
int object_destroy(const struct object *object, uintptr_t site);

/* Records the context of a new object, and returns the value for its public `handle`. */
uint32_t object_publish(struct object *object, const struct ibv_context *context);
/*
 * The public `context` and `handle` are what names an object to the kernel, so a verb fails if the
 * program has changed either. Returns 0, or ENOENT with the reason logged.
 */
int object_check_intact(const struct object *object, const struct ibv_context *context,
			uint32_t handle, const char *verb, uintptr_t site);
/* The same for the kinds that do not outlast a fork: EIO in a child. */
int object_check(const struct object *object, const struct ibv_context *context, uint32_t handle,
		 const char *verb, uintptr_t site);
/* `ibv` is the object's public struct. */
#define OBJECT_CHECK(object, ibv, verb, site)                                                      \
	object_check(object, (ibv)->context, (ibv)->handle, verb, site)

/* These log why the verb fails, and return the errno for it. */
COLD int refuse_inherited(const char *verb, uintptr_t site);
COLD int refuse_as(enum report_kind kind, struct process *process, const char *verb, uintptr_t site,
		   int error, const char *format, ...) __attribute__((format(printf, 6, 7)));
#define refuse(...) refuse_as(REPORT_REFUSED, __VA_ARGS__)
/* For what a right program may meet often. It costs a call to the daemon only under --explain. */
#define refuse_at_limit(...) refuse_as(REPORT_LIMIT, __VA_ARGS__)
/* Under ALERT_ASK: 0, or the errno that a fault gives this call. */
COLD int ask_daemon(const struct object *object, const char *verb, uintptr_t site);

/* What a verb that needs no daemon asks first. Returns 0 or an errno. */
static inline int process_check(const struct object *object, const char *verb, uintptr_t site)
{
	if (process_inherited(object->process))
		return refuse_inherited(verb, site);
	return process_alert(object->process) == ALERT_ASK ? ask_daemon(object, verb, site) : 0;
}

/*
 * Asks the daemon to look at a QP (its send queue, its flushing, and the CQs that it pushed to), or
 * to send the event that a CQ is owed.
 */
COLD void ring_doorbell(const struct object *object);

/*
 * Under --check, in place of ring_doorbell(): the daemon looks at what was posted before this
 * returns.
 */
COLD void tell_of_post(const struct object *queue, bool sends, uintptr_t site);

/* For verbs that return a pointer. Frees `memory`, which may be NULL. */
void *fail_with(int error, void *memory);
/* For verbs that return an errno, which programs also look for in errno itself. */
static inline int verb_result(int error)
{
	if (error)
		errno = error;
	return error;
}
