#include "sockets/wait.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include "sockets/descriptors.h"
#include "sockets/device.h"
#include "sockets/epoll.h"
#include "sockets/libc.h"
#include "sockets/link.h"

/* Longer than a peer takes to wake up, so that two which have both slept find back to spinning. */
#define SPIN_TIME (100 * MICROSECONDS)
#define SPIN_SLICE (3 * MICROSECONDS)
/* Yields that keep taking this long mean a busy core, where a sleeper is served sooner. */
#define CROWDED_YIELD (1 * MILLISECONDS)
/* Finding that out costs two time slices, so the rest from spinning doubles while it stays so. */
#define FIRST_REST (20 * MILLISECONDS)
#define LONGEST_REST (16 * FIRST_REST)
#define NAP (1 * MILLISECONDS)

enum bed {
	BED_NONE,
	BED_SEMAPHORE,
	BED_POLL,
	BED_EPOLL,
};

struct waiter {
	LIST_ENTRY(waiter) entry;
	enum bed bed;
	uint64_t interest;
	const struct epoll_set *set;
	bool prepared;
	sem_t semaphore;
	int bell;    /* an eventfd, for BED_POLL */
	int signals; /* a signalfd; see sleep_among_handlers() */
	sigset_t signals_mask;
};

uint64_t program_polls_made;

static LIST_HEAD(, waiter) sleepers;
static __thread struct waiter self;
/*
 * A sleep in epoll may be yet to begin when a handler runs, and only a sleeper has its set's bell
 * rung. So it has a record of its own, which the handler's calls leave alone.
 */
static __thread struct waiter self_in_epoll;
static pthread_key_t thread_end;
static uint64_t crowded_until;

uint64_t deadline_after(const struct timespec *timeout)
{
	if (!timeout || timeout->tv_sec > INT_MAX)
		return NEVER;
	if (!timeout->tv_sec && !timeout->tv_nsec)
		return 0;
	return now() + timeout->tv_sec * SECONDS + timeout->tv_nsec;
}

bool wait_is_over(const struct wait *wait)
{
	return !wait->deadline || (wait->deadline != NEVER && now() >= wait->deadline);
}

void wait_poll(void)
{
	program_polls_made++;
	devices_poll();
}

static void give_way(void)
{
	static uint64_t last_slow_yield, rest;
	uint64_t start = now();

	process_unlock();
	sched_yield();
	process_lock();

	uint64_t end = now();

	if (end - start < CROWDED_YIELD)
		return;
	if (start < last_slow_yield + CROWDED_YIELD) {
		rest = start < crowded_until + rest ? MIN(2 * rest, LONGEST_REST) : FIRST_REST;
		crowded_until = end + rest;
	}
	last_slow_yield = end;
}

bool wait_spin(struct wait *wait)
{
	uint64_t changes = readiness_changes, time = now();

	if (!wait->spin_until)
		wait->spin_until = time + (time < crowded_until ? SPIN_SLICE : SPIN_TIME);
	if (time >= wait->spin_until || !devices_have_links())
		return false;
	do {
		wait_poll();
		if (changes != readiness_changes)
			return true;
	} while (!process_lock_is_wanted() && now() < time + SPIN_SLICE);
	if (time < crowded_until)
		return false;
	give_way();
	return true;
}

void wait_briefly(uint64_t start)
{
	uint64_t time = now();

	if (time - start < (time < crowded_until ? SPIN_SLICE : SPIN_TIME)) {
		if (time - start >= SPIN_SLICE)
			give_way();
	} else {
		process_unlock();
		nanosleep(&(struct timespec){ 0, MIN((time - start) / 4, NAP) }, NULL);
		process_lock();
	}
	wait_poll();
}

static void get_up(struct waiter *waiter)
{
	if (waiter->bed != BED_NONE)
		LIST_REMOVE(waiter, entry);
	waiter->bed = BED_NONE;
}

static void wake(struct waiter *waiter)
{
	if (waiter->bed == BED_SEMAPHORE)
		sem_post(&waiter->semaphore);
	else if (waiter->bed == BED_POLL)
		eventfd_write(waiter->bell, 1);
	get_up(waiter);
}

void waiters_wake(const struct connection *connection)
{
	for (struct waiter *waiter = LIST_FIRST(&sleepers), *next; waiter; waiter = next) {
		next = LIST_NEXT(waiter, entry);
		if (waiter->interest & interest_in(connection))
			wake(waiter);
	}
}

bool waiters_sleep_in(const struct epoll_set *set)
{
	const struct waiter *waiter;

	LIST_FOREACH(waiter, &sleepers, entry)
		if (waiter->set == set)
			return true;
	return false;
}

bool waiters_need_events(void)
{
	return !LIST_EMPTY(&sleepers);
}

void waiter_interrupted(void)
{
	wake(&self);
}

static void end_thread(void *waiter)
{
	/* Not on the stack, which AddressSanitizer leaves poisoned after a cancellation. */
	static __thread struct call call;

	call_begin(&call);
	get_up(&self);
	get_up(&self_in_epoll);
	private_close(self.bell);
	private_close(self.signals);
	self.prepared = false;
	call_end(&call);
}

static void create_key(void)
{
	pthread_key_create(&thread_end, end_thread);
}

static void prepare_thread(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	call_block_signals();
	if (self.prepared)
		return;
	pthread_once(&once, create_key);
	pthread_setspecific(thread_end, &self);
	sem_init(&self.semaphore, 0, 0);
	self.bell = self.signals = -1;
	self.prepared = true;
}

/* This thread may return to the program at any time, so nobody else may depend on the events. */
static bool may_borrow_channel(void)
{
	return devices_have_links() && LIST_EMPTY(&sleepers) && !backlogged_links &&
	       !epoll_needs_events();
}

/*
 * Gives up the lock, unless something has changed since the caller looked. A `channel` gets the
 * descriptor that the caller must sleep on too, or -1.
 */
static bool lie_down(struct wait *wait, enum bed bed, const struct epoll_set *set,
		     struct pollfd *channel)
{
	uint64_t changes = readiness_changes;
	struct waiter *waiter = set ? &self_in_epoll : &self;
	bool borrows;

	get_up(waiter);
	devices_arm();
	connections_sweep();
	if (changes != readiness_changes)
		return false;
	borrows = channel && may_borrow_channel();
	if (!borrows)
		devices_recall_channel();
	if (channel)
		*channel = (struct pollfd){ borrows ? devices_lend_channel() : -1, POLLIN };
	waiter->bed = bed;
	waiter->interest = wait->interest;
	waiter->set = set;
	LIST_INSERT_HEAD(&sleepers, waiter, entry);
	call_pause(wait->call);
	return true;
}

/* Returns the result of the call that slept, with its errno made negative. */
static int rise(struct wait *wait, struct waiter *waiter, int result, const struct pollfd *channel)
{
	if (result < 0)
		result = -errno;
	call_resume(wait->call);
	get_up(waiter);
	/* If another thread has lain down meanwhile, the event is the one that must wake it. */
	if (channel && channel->revents && LIST_EMPTY(&sleepers))
		devices_take_lent_event();
	return result;
}

static int poll_for(uint64_t time, struct pollfd *fds, nfds_t count, const sigset_t *mask)
{
	const struct timespec timeout = { time / SECONDS, time % SECONDS };

	return NEXT(ppoll)(fds, count, time == NEVER ? NULL : &timeout, mask);
}

static uint64_t time_left(const struct wait *wait)
{
	uint64_t time = now();
	uint64_t left = wait->deadline > time ? wait->deadline - time : 0;

	if (wait->has_no_bell)
		return MIN(left, NAP);
	return wait->deadline == NEVER ? NEVER : left;
}

enum handling {
	UNHANDLED,
	RESTARTING,
	INTERRUPTING,
};

static enum handling handling_of(const struct wait *wait, int number)
{
	int flags;

	if (sigismember(&wait->call->mask, number) || !signal_has_handler(number, &flags))
		return UNHANDLED;
	return (flags & SA_RESTART) && wait->deadline == NEVER ? RESTARTING : INTERRUPTING;
}

bool wait_is_interrupted(const struct wait *wait)
{
	sigset_t pending;

	if (!call_may_hold_signal())
		return false;
	call_block_signals();
	sigpending(&pending);
	for (int number = 1; number < NSIG; number++)
		if (sigismember(&pending, number) && handling_of(wait, number) == INTERRUPTING)
			return true;
	return false;
}

struct handlers {
	sigset_t restarting;
	sigset_t interrupting;
	bool any_interrupts;
};

static void sort_handlers(const struct wait *wait, struct handlers *handlers)
{
	/* By this, glibc has each thread follow setuid(). sigaddset() refuses it. */
	const uint64_t setxid = UINT64_C(1) << __SIGRTMIN;

	memset(handlers, 0, sizeof(*handlers));
	memcpy(&handlers->restarting, &setxid, sizeof(setxid));
	for (int number = 1; number < NSIG; number++) {
		enum handling handling =
			sigismember(held_signals(), number) ? handling_of(wait, number) : UNHANDLED;

		handlers->any_interrupts |= handling == INTERRUPTING;
		if (handling == RESTARTING)
			sigaddset(&handlers->restarting, number);
		else if (handling == INTERRUPTING)
			sigaddset(&handlers->interrupting, number);
	}
}

/*
 * A handler has ended a sleep that began with `before`. Returns whether it must have been one that
 * restarts the call, which another thread has installed since.
 */
static bool late_handler_restarts(const struct wait *wait, const struct handlers *before)
{
	struct handlers after;

	if (before->any_interrupts)
		return false;
	sort_handlers(wait, &after);
	return !after.any_interrupts &&
	       memcmp(&after.restarting, &before->restarting, sizeof(after.restarting));
}

/*
 * Only ppoll() lets signals in and sleeps in one step, so that no handler can run unnoticed just
 * before the sleep. But it does not say whose handler ended it. So those that restart the call stay
 * blocked, wake us through a signalfd, and are then let in alone.
 */
static int sleep_among_handlers(struct wait *wait, const struct handlers *handlers)
{
	const sigset_t *restarting = &handlers->restarting;
	struct pollfd fds[2 + WAIT_OWN_ENTRIES] = { [1] = wait->direct };
	sigset_t mask;
	int result;

	if (self.signals < 0)
		self.signals = private_adopt(signalfd(-1, restarting, SFD_CLOEXEC));
	else if (memcmp(restarting, &self.signals_mask, sizeof(*restarting)))
		signalfd(self.signals, restarting, 0);
	self.signals_mask = *restarting;
	wait->has_no_bell = self.signals < 0;
	fds[0] = (struct pollfd){ self.signals, POLLIN };
	sigorset(&mask, &wait->call->mask, restarting);
	result = wait_sleep_in_poll(wait, fds, wait->direct.events ? 2 : 1, &mask);
	if (result != -EINTR && (fds[0].revents || fds[0].fd < 0)) {
		sigorset(&mask, &wait->call->mask, &handlers->interrupting);
		call_pause(wait->call);
		pthread_sigmask(SIG_SETMASK, &mask, NULL);
		pthread_sigmask(SIG_BLOCK, held_signals(), NULL);
		call_resume(wait->call);
	}
	return result == -EINTR && !late_handler_restarts(wait, handlers) ? -EINTR : 0;
}

int wait_sleep(struct wait *wait)
{
	struct handlers handlers;
	struct pollfd fds[1 + WAIT_OWN_ENTRIES] = { wait->direct };
	bool is_direct = wait->direct.events;
	int result;

	/* Any handler ends such a wait. */
	if (wait->deadline != NEVER)
		return wait_sleep_in_poll(wait, fds, is_direct, NULL) == -EINTR ? -EINTR : 0;
	prepare_thread();
	sort_handlers(wait, &handlers);
	if (handlers.any_interrupts || is_direct || may_borrow_channel())
		return sleep_among_handlers(wait, &handlers);
	/* The kernel restarts a wait for a semaphore by the same rules as one for a socket. */
	if (!lie_down(wait, BED_SEMAPHORE, NULL, NULL))
		return 0;
	pthread_sigmask(SIG_SETMASK, &wait->call->mask, NULL);
	result = sem_wait(&self.semaphore);
	pthread_sigmask(SIG_BLOCK, held_signals(), NULL);
	return rise(wait, &self, result, NULL) == -EINTR ? -EINTR : 0;
}

int wait_sleep_in_poll(struct wait *wait, struct pollfd *fds, nfds_t count, const sigset_t *mask)
{
	struct pollfd *bell = &fds[count], *channel = bell + 1;
	eventfd_t rings;
	int result;

	prepare_thread();
	if (self.bell < 0)
		self.bell = private_adopt(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
	wait->has_no_bell |= self.bell < 0;

	uint64_t left = time_left(wait);

	if (!lie_down(wait, BED_POLL, NULL, channel))
		return 0;
	*bell = (struct pollfd){ self.bell, POLLIN };
	result = poll_for(left, fds, count + WAIT_OWN_ENTRIES, mask ?: &wait->call->mask);
	result = rise(wait, &self, result, channel);
	if (bell->revents)
		eventfd_read(self.bell, &rings);
	return MIN(result, 0);
}

/* With no descriptor, since one that is ready would keep the signal out. */
int wait_time_out(struct wait *wait, const sigset_t *mask)
{
	if (!mask)
		return 0;
	call_block_signals();
	call_pause(wait->call);
	return rise(wait, &self, poll_for(0, NULL, 0, mask), NULL);
}

short wait_for_kernel(const struct wait *wait, int fd, short events)
{
	struct pollfd entry = { fd, events };

	poll_for(time_left(wait), &entry, 1, NULL);
	return entry.revents;
}

static int sleep_on_set(struct wait *wait, struct pollfd fds[2], struct epoll_event *events,
			int count, const sigset_t *mask)
{
	uint64_t left = time_left(wait);
	int timeout =
		left == NEVER ? -1 : (int)MIN((left + MILLISECONDS - 1) / MILLISECONDS, INT_MAX);

	if (fds[1].fd < 0)
		return NEXT(epoll_pwait)(fds[0].fd, events, count, timeout, mask);
	if (poll_for(left, fds, 2, mask) < 0)
		return -1;
	wait->set_is_quiet = !fds[0].revents;
	return 0;
}

/*
 * A call's first sleep leaves signals unblocked. A handler that runs just before it then goes
 * unnoticed, but so does one that runs just before the program's call.
 */
int wait_sleep_in_epoll(struct wait *wait, struct epoll_set *set, int fd,
			struct epoll_event *events, int count, const sigset_t *mask)
{
	struct pollfd fds[2] = { { fd, POLLIN } }, *channel = &fds[1];
	const sigset_t *own_mask;
	int result;

	if (wait->has_slept || !self.prepared)
		prepare_thread();
	wait->has_slept = true;
	if (!lie_down(wait, BED_EPOLL, set, channel))
		return 0;
	own_mask = call_let_signals_in(wait->call);
	result = sleep_on_set(wait, fds, events, count, mask ?: own_mask);
	wait->is_interrupted = !own_mask && call_hold_signals_again(wait->call);
	return rise(wait, &self_in_epoll, result, channel);
}

void waiters_after_fork(void)
{
	LIST_INIT(&sleepers);
	if (self.prepared) {
		private_close(self.bell);
		private_close(self.signals);
	}
	self = self_in_epoll = (struct waiter){ 0 };
}
