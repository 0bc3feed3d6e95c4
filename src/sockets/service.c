#include "sockets/service.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "sockets/descriptors.h"
#include "sockets/epoll.h"
#include "sockets/handshake.h"
#include "sockets/libc.h"
#include "sockets/link.h"
#include "sockets/liveness.h"
#include "sockets/wait.h"

enum {
	EVENT_BATCH = 64
};

/* How often to count the program's threads, once the main one has ended. */
#define CENSUS_INTERVAL (20 * MILLISECONDS)

static struct service {
	int epoll;
	int bell;
	uint64_t wakes_at; /* 0 while it is awake */
	bool ticking;
	bool tick_wanted; /* since the last one */
	bool main_has_ended;
	uint64_t polls_seen;
	LIST_HEAD(, connection) timed;
} service = { .epoll = -1, .bell = -1 };

static void wake_by(uint64_t time)
{
	if (time >= service.wakes_at)
		return;
	service.wakes_at = 0;
	eventfd_write(service.bell, 1);
}

void service_wake_at(struct connection *connection, uint64_t time)
{
	if (connection->wake_at && connection->wake_at <= time)
		return;
	if (!connection->wake_at)
		LIST_INSERT_HEAD(&service.timed, connection, timed_entry);
	connection->wake_at = time;
	wake_by(time);
}

static void cancel_wake(struct connection *connection)
{
	if (connection->wake_at)
		LIST_REMOVE(connection, timed_entry);
	connection->wake_at = 0;
}

void service_start_ticking(void)
{
	if (!service.ticking)
		wake_by(0);
	service.ticking = service.tick_wanted = true;
}

static void take_anchor_event(int fd, int events)
{
	enum kind kind = kind_of(fd);
	struct connection *connection =
		kind == KIND_SWITCHED || kind == KIND_PRIVATE ? descriptors[fd].connection : NULL;

	/* The event may be older than the end of our interest in it. */
	if (!connection || !connection->monitored)
		return;
	connection_lock(connection);
	connection->stirred = true;
	connection->anchor_ends |= (events & (EPOLLRDHUP | EPOLLHUP)) != 0;
	connection_advance(connection);

	enum phase phase = connection->stream->phase;
	bool was_young = connection->stream->was_young;

	if (phase == PHASE_OFFERED || phase == PHASE_ANSWERED)
		connection_notify(connection, events & POLLOUT);
	else if (phase == PHASE_CATCHING_UP || (phase == PHASE_DIALING && was_young))
		connection_notify(connection, events & POLLIN);
	else if (phase > PHASE_RDMA || phase == PHASE_YOUNG)
		connection_notify(connection, events);
	connection_unlock(connection);
}

static void take_event(const struct epoll_event *event)
{
	int fd = (uint32_t)event->data.u64;
	eventfd_t rings;

	switch ((enum source)(event->data.u64 >> 32)) {
	case SOURCE_BELL:
		eventfd_read(fd, &rings);
		break;
	case SOURCE_ANCHOR:
		take_anchor_event(fd, event->events);
		break;
	case SOURCE_CM:
		handshake_take_event();
		break;
	case SOURCE_DEVICE:
		devices_take_event(fd);
		break;
	case SOURCE_WATCH:
		liveness_take_events();
		break;
	}
}

static void attend_to_deadlines(void)
{
	uint64_t time = now();

	for (struct connection *due = LIST_FIRST(&service.timed), *next; due; due = next) {
		next = LIST_NEXT(due, timed_entry);
		if (due->wake_at > time)
			continue;
		cancel_wake(due);
		connection_attend(due);
	}
}

/*
 * Arming costs a wake-up for each message, so a backlog is left to the program's own polling for
 * as long as each tick sees some.
 */
static void plan_completions(void)
{
	bool program_polls = service.polls_seen != program_polls_made;
	bool has_own_need = epoll_needs_events() || (backlogged_links && !program_polls);

	service.polls_seen = program_polls_made;
	if (has_own_need)
		devices_recall_channel();
	if (has_own_need || waiters_need_events())
		devices_arm();
	service.ticking = program_polls && (backlogged_links || service.tick_wanted);
	service.tick_wanted = false;
}

static int plan_sleep(void)
{
	struct connection *connection;
	uint64_t time = now();

	service.wakes_at = service.ticking ? time + TICK : NEVER;
	if (service.main_has_ended)
		service.wakes_at = MIN(service.wakes_at, time + CENSUS_INTERVAL);
	LIST_FOREACH(connection, &service.timed, timed_entry)
		service.wakes_at = MIN(service.wakes_at, MAX(connection->wake_at, time));
	if (service.wakes_at == NEVER)
		return -1;
	return (service.wakes_at - time + MILLISECONDS - 1) / MILLISECONDS;
}

static void end_main_thread(void *unused)
{
	/* Not on the stack, which AddressSanitizer leaves poisoned after pthread_exit(). */
	static struct call call;

	call_begin(&call);
	service.main_has_ended = true;
	wake_by(0);
	call_end(&call);
}

void service_follow_main_thread(void)
{
	static pthread_key_t key;
	static bool has_key;

	has_key = has_key || !pthread_key_create(&key, end_main_thread);
	if (has_key)
		pthread_setspecific(key, &service);
}

/* Whether the program has no thread left. */
static bool is_alone(void)
{
	/* The directory's own two links, the main thread, which stays as a zombie, and this one. */
	const nlink_t alone = 4;
	struct stat threads;

	return service.main_has_ended && !stat("/proc/self/task", &threads) &&
	       threads.st_nlink <= alone;
}

/*
 * A process exits when its last thread ends, and ours must not count as one. The exit handlers may
 * use sockets, so they get a thread other than this, with signals let in.
 */
static void *exit_for_program(void *unused)
{
	sigset_t none;

	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
	exit(EXIT_SUCCESS);
}

static void *serve(void *unused)
{
	struct epoll_event events[EVENT_BATCH];

	pthread_setname_np(pthread_self(), "weft-sockets");
	for (int count = 0;;) {
		process_lock();
		service.wakes_at = 0;
		for (int i = 0; i < count; i++) {
			take_event(&events[i]);
			connections_sweep();
		}
		devices_poll();
		attend_to_deadlines();
		connections_sweep();
		if (is_alone())
			pthread_create(&(pthread_t){ 0 }, NULL, exit_for_program, NULL);
		plan_completions();

		int timeout = plan_sleep();

		process_unlock();
		count = NEXT(epoll_wait)(service.epoll, events, EVENT_BATCH, timeout);
		if (count < 0 && errno != EINTR)
			break;
	}
	warn("the program has closed a descriptor of ours, which leaves its sockets unusable");
	abort();
}

static int control(int operation, int fd, enum source source, uint32_t events)
{
	struct epoll_event event = { events, { .u64 = (uint64_t)source << 32 | fd } };

	return epoll_ctl(service.epoll, operation, fd, &event) ? -errno : 0;
}

static int add(int fd, enum source source, uint32_t events)
{
	return control(EPOLL_CTL_ADD, fd, source, events);
}

static void close_descriptors(void)
{
	private_close(service.epoll);
	private_close(service.bell);
	service.epoll = service.bell = -1;
}

/* The thread inherits the caller's mask, which has the signals blocked. */
int service_start(void)
{
	pthread_t thread;
	int error;

	if (service.epoll >= 0)
		return 0;
	call_block_signals();
	service.epoll = private_adopt(epoll_create1(EPOLL_CLOEXEC));
	service.bell = private_adopt(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
	error = MIN(MIN(service.epoll, service.bell), 0) ?: add(service.bell, SOURCE_BELL, EPOLLIN);
	if (!error)
		error = -pthread_create(&thread, NULL, serve, NULL);
	if (error)
		close_descriptors();
	else
		pthread_detach(thread);
	return error == -EAGAIN ? -ENOMEM : error;
}

int service_listen(int fd, enum source source)
{
	int error = service_start() ?: add(fd, source, EPOLLIN);

	if (error)
		return error;
	fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
	descriptor_set(fd, KIND_PRIVATE, NULL);
	return 0;
}

void service_ignore(int fd)
{
	epoll_ctl(service.epoll, EPOLL_CTL_DEL, fd, NULL);
	descriptor_set(fd, KIND_FOREIGN, NULL);
}

void service_mute(int fd, enum source source, bool muted)
{
	control(EPOLL_CTL_MOD, fd, source, muted ? 0 : EPOLLIN);
}

int service_monitor(struct connection *connection)
{
	int error = service_start()
			    ?: add(connection->fd, SOURCE_ANCHOR,
				   EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET);

	connection->monitored = !error;
	return error;
}

void service_unmonitor(struct connection *connection)
{
	if (connection->monitored)
		epoll_ctl(service.epoll, EPOLL_CTL_DEL, connection->fd, NULL);
	connection->monitored = false;
}

void service_forget(struct connection *connection)
{
	service_unmonitor(connection);
	cancel_wake(connection);
}

void service_after_fork(void)
{
	close_descriptors();
	service = (struct service){ .epoll = -1, .bell = -1 };
}
