/* poll, select and epoll. */
#include <errno.h>

#include "sockets/descriptors.h"
#include "sockets/epoll.h"
#include "sockets/io.h"
#include "sockets/libc.h"
#include "sockets/wait.h"

enum {
	ON_STACK = 64,
	ALWAYS_REPORTED = POLLERR | POLLHUP | POLLNVAL,
};

static bool is_ours(int fd)
{
	enum kind kind = hooked_kind(fd);

	return kind == KIND_SWITCHED || kind == KIND_EPOLL;
}

static bool is_valid(const struct timespec *timeout)
{
	return !timeout ||
	       (timeout->tv_sec >= 0 && timeout->tv_nsec >= 0 && timeout->tv_nsec < (long)SECONDS);
}

static uint64_t deadline_in(int milliseconds)
{
	if (milliseconds <= 0)
		return milliseconds ? NEVER : 0;
	return now() + milliseconds * MILLISECONDS;
}

struct polling {
	struct pollfd *fds;
	/* The same with the switched sockets blanked, and WAIT_OWN_ENTRIES more. */
	struct pollfd *kernels;
	nfds_t count;
	bool selects; /* select() is not ended by a hang-up that it did not ask about */
	bool spins;   /* some socket's news would come by a CQ */
	struct wait wait;
};

static bool counts(const struct polling *polling, const struct pollfd *entry)
{
	if (!polling->selects || !entry->revents)
		return entry->revents;
	return (entry->revents & (entry->events | POLLNVAL)) ||
	       ((entry->events & POLLIN) && (entry->revents & (POLLHUP | POLLERR))) ||
	       ((entry->events & POLLOUT) && (entry->revents & POLLERR));
}

static int look(struct polling *polling)
{
	bool asks_kernel = false;
	int ready = 0;

	polling->wait.interest = 0;
	polling->spins = false;
	for (nfds_t i = 0; i < polling->count; i++) {
		struct pollfd *entry = &polling->fds[i];
		struct connection *connection = switched(entry->fd);
		bool is_kernels = !connection || connection_is_direct(connection);

		polling->kernels[i] = (struct pollfd){ is_kernels ? entry->fd : -1, entry->events };
		asks_kernel |= polling->kernels[i].fd >= 0;
		polling->spins |= !is_kernels;
		entry->revents =
			is_kernels ? 0 : io_poll(connection) & (entry->events | ALWAYS_REPORTED);
		if (connection)
			polling->wait.interest |= interest_in(connection);
		else if (kind_of(entry->fd) == KIND_EPOLL)
			epoll_set_nest(descriptors[entry->fd].set);
	}
	if (asks_kernel && poll(polling->kernels, polling->count, 0) < 0)
		return -errno;
	for (nfds_t i = 0; i < polling->count; i++) {
		polling->fds[i].revents |= polling->kernels[i].revents;
		if (counts(polling, &polling->fds[i]))
			ready++;
		else if (polling->kernels[i].revents)
			polling->kernels[i].fd = -1;
	}
	return ready;
}

/* Only when nothing is ready, as it costs a system call for each socket. */
static bool forget_stale(const struct polling *polling)
{
	bool found = false;

	for (nfds_t i = 0; i < polling->count; i++) {
		int fd = polling->fds[i].fd;

		if (switched(fd) && descriptor_is_stale(fd)) {
			descriptor_release(fd, false);
			found = true;
		}
	}
	return found;
}

static int await_readiness(struct polling *polling, const sigset_t *mask)
{
	struct wait *wait = &polling->wait;

	wait_poll();
	for (;;) {
		uint64_t changes = readiness_changes;
		int result = look(polling);
		bool over = !result && wait_is_over(wait);

		if (over && forget_stale(polling))
			continue;
		if (result || over)
			return result ?: wait_time_out(wait, mask);
		if (changes != readiness_changes || (polling->spins && wait_spin(wait)) ||
		    forget_stale(polling))
			continue;
		result = wait_sleep_in_poll(wait, polling->kernels, polling->count, mask);
		if (result)
			return result;
	}
}

/* Runs `body` with room for `count` entries, which is freed even if the thread is cancelled. */
static int with_entries(size_t count, int (*body)(struct pollfd *entries, void *data), void *data)
{
	struct pollfd on_stack[ON_STACK];
	struct pollfd *on_heap;
	int result;

	if (count <= ON_STACK)
		return body(on_stack, data);
	on_heap = reallocarray(NULL, count, sizeof(*on_heap));
	if (!on_heap)
		return -1;
	pthread_cleanup_push(free, on_heap);
	result = body(on_heap, data);
	pthread_cleanup_pop(true);
	return result;
}

struct request {
	struct polling polling;
	const sigset_t *mask;
	int limit;
	fd_set *sets[3];
};

static int run_poll(struct pollfd *entries, void *data)
{
	struct request *request = data;
	struct call call;

	request->polling.kernels = entries;
	request->polling.wait.call = &call;
	pthread_testcancel();
	call_begin_quick(&call);
	return call_return(&call, await_readiness(&request->polling, request->mask));
}

static bool polls_ours(const struct pollfd *fds, nfds_t count)
{
	for (nfds_t i = 0; i < count && count <= MAX_DESCRIPTORS; i++)
		if (is_ours(fds[i].fd))
			return true;
	return false;
}

static int poll_until(struct pollfd *fds, nfds_t count, uint64_t deadline, const sigset_t *mask)
{
	struct request request = { { fds, .count = count, .wait.deadline = deadline }, mask };

	return with_entries(count + WAIT_OWN_ENTRIES, run_poll, &request);
}

/* glibc declares the entries write-only, which has gcc take them for uninitialised. */
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (!polls_ours(fds, count))
		return NEXT(poll)(fds, count, timeout);
	return poll_until(fds, count, deadline_in(timeout), NULL);
}

EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
		 const sigset_t *mask)
{
	if (!polls_ours(fds, count) || !is_valid(timeout))
		return NEXT(ppoll)(fds, count, timeout, mask);
	return poll_until(fds, count, deadline_after(timeout), mask);
}

EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t size)
{
	if (size / sizeof(*fds) < count)
		__chk_fail();
	return poll(fds, count, timeout);
}

EXPORT int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout,
		       const sigset_t *mask, size_t size)
{
	if (size / sizeof(*fds) < count)
		__chk_fail();
	return ppoll(fds, count, timeout, mask);
}

/* What each of select's three sets asks for, and what satisfies it. */
static const short asked[] = { POLLIN, POLLOUT, POLLPRI };
static const short satisfying[] = { POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI };

/* Sets may be larger than FD_SETSIZE, so these do without the FD_ macros. */
static fd_mask *word_of(fd_set *set, int fd)
{
	return (fd_mask *)set + fd / NFDBITS;
}

static fd_mask bit_of(int fd)
{
	return (fd_mask)(1UL << fd % NFDBITS);
}

static short selected_events(const struct request *request, int fd)
{
	short events = 0;

	for (int i = 0; i < 3; i++)
		if (request->sets[i] && (*word_of(request->sets[i], fd) & bit_of(fd)))
			events |= asked[i];
	return events;
}

/* Programs pass getdtablesize() with small sets, as the kernel reads no further than its table. */
static int within_table(int limit)
{
	FILE *status = fopen("/proc/self/status", "re");
	int size = FD_SETSIZE;
	char line[128];

	if (!status)
		return size;
	while (fgets(line, sizeof(line), status) && sscanf(line, "FDSize: %d", &size) != 1)
		continue;
	fclose(status);
	return MIN(limit, size);
}

/* Counts the descriptors, and says whether any is ours. */
static bool selects_ours(struct request *request)
{
	bool ours = false;

	for (int fd = 0; fd < MIN(request->limit, descriptors_end) && !ours; fd++)
		ours = is_ours(fd) && selected_events(request, fd);
	if (!ours)
		return false;
	if (request->limit > FD_SETSIZE && fcntl(request->limit - 1, F_GETFD) < 0)
		request->limit = within_table(request->limit);
	for (int fd = 0; fd < request->limit; fd++)
		request->polling.count += selected_events(request, fd) != 0;
	return true;
}

static int store_selection(struct request *request)
{
	const struct polling *polling = &request->polling;
	int ready = 0;

	for (nfds_t i = 0; i < polling->count; i++) {
		if (polling->fds[i].revents & POLLNVAL) {
			errno = EBADF;
			return -1;
		}
	}
	for (nfds_t i = 0; i < polling->count; i++) {
		const struct pollfd *entry = &polling->fds[i];

		for (int set = 0; set < 3; set++) {
			if (!(entry->events & asked[set]))
				continue;
			if (entry->revents & satisfying[set])
				ready++;
			else
				*word_of(request->sets[set], entry->fd) &= ~bit_of(entry->fd);
		}
	}
	return ready;
}

static int run_select(struct pollfd *entries, void *data)
{
	struct request *request = data;
	nfds_t count = 0;

	for (int fd = 0; fd < request->limit && count < request->polling.count; fd++) {
		short events = selected_events(request, fd);

		if (events)
			entries[count++] = (struct pollfd){ fd, events };
	}
	request->polling.fds = entries;
	request->polling.count = count;
	request->polling.selects = true;
	return run_poll(entries + count, request) < 0 ? -1 : store_selection(request);
}

EXPORT int pselect(int limit, fd_set *reads, fd_set *writes, fd_set *exceptions,
		   const struct timespec *timeout, const sigset_t *mask)
{
	struct request request = { .mask = mask, limit, { reads, writes, exceptions } };

	if (!selects_ours(&request) || !is_valid(timeout))
		return NEXT(pselect)(limit, reads, writes, exceptions, timeout, mask);
	request.polling.wait.deadline = deadline_after(timeout);
	return with_entries(2 * request.polling.count + WAIT_OWN_ENTRIES, run_select, &request);
}

EXPORT int select(int limit, fd_set *reads, fd_set *writes, fd_set *exceptions,
		  struct timeval *timeout)
{
	struct request request = { .limit = limit, { reads, writes, exceptions } };
	uint64_t deadline = NEVER;
	int result;

	if (!selects_ours(&request) || (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0)))
		return NEXT(select)(limit, reads, writes, exceptions, timeout);
	if (timeout)
		deadline = deadline_after(
			&(struct timespec){ timeout->tv_sec, timeout->tv_usec * MICROSECONDS });
	request.polling.wait.deadline = deadline;
	result = with_entries(2 * request.polling.count + WAIT_OWN_ENTRIES, run_select, &request);
	if (timeout && deadline && deadline != NEVER) {
		uint64_t time = now(), left = deadline > time ? deadline - time : 0;

		*timeout = (struct timeval){ left / SECONDS, left % SECONDS / MICROSECONDS };
	}
	return result;
}

static int follow_epoll(int fd)
{
	struct call call;

	if (fd < 0 || inside)
		return library_descriptor_made(fd);
	call_begin(&call);
	descriptor_release(fd, false);
	epoll_set_create(fd);
	call_end(&call);
	return fd;
}

EXPORT int epoll_create(int size)
{
	return follow_epoll(NEXT(epoll_create)(size));
}

EXPORT int epoll_create1(int flags)
{
	return follow_epoll(NEXT(epoll_create1)(flags));
}

EXPORT int epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
	struct call call;
	/* Another file that has taken a socket's number must be added before anything else. */
	enum kind kind = operation == EPOLL_CTL_ADD ? checked_kind(fd) : hooked_kind(fd);

	if (kind != KIND_UNCONNECTED && !is_ours(fd))
		return NEXT(epoll_ctl)(epoll, operation, fd, event);
	call_begin_quick(&call);
	return call_return(&call, epoll_control(epoll, operation, fd, event));
}

static int epoll_until(int epoll, struct epoll_event *events, int count, uint64_t deadline,
		       const sigset_t *mask)
{
	struct call call;

	pthread_testcancel();
	call_begin_quick(&call);
	return call_return(&call, epoll_gather(&call, epoll, events, count, deadline, mask));
}

EXPORT int epoll_wait(int epoll, struct epoll_event *events, int count, int timeout)
{
	if (hooked_kind(epoll) != KIND_EPOLL)
		return NEXT(epoll_wait)(epoll, events, count, timeout);
	return epoll_until(epoll, events, count, deadline_in(timeout), NULL);
}

EXPORT int epoll_pwait(int epoll, struct epoll_event *events, int count, int timeout,
		       const sigset_t *mask)
{
	if (hooked_kind(epoll) != KIND_EPOLL)
		return NEXT(epoll_pwait)(epoll, events, count, timeout, mask);
	return epoll_until(epoll, events, count, deadline_in(timeout), mask);
}

EXPORT int epoll_pwait2(int epoll, struct epoll_event *events, int count,
			const struct timespec *timeout, const sigset_t *mask)
{
	if (hooked_kind(epoll) != KIND_EPOLL || !is_valid(timeout))
		return NEXT(epoll_pwait2)(epoll, events, count, timeout, mask);
	return epoll_until(epoll, events, count, deadline_after(timeout), mask);
}
