/* The public interface: the set of hosts, and one descriptor for all that a watch waits on. */
#include "watch/weft-watch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "watch/host.h"
#include "watch/traps.h"

enum {
	RESUBSCRIBE_MS = 5000,
	RETRY_SUBSCRIPTION_MS = 1000,
};

struct weft_watch {
	pid_t process;
	unsigned timeout_ms;
	unsigned flags;
	int epoll;
	int timer;
	uint64_t ticks;
	struct rdma_event_channel *channel;
	LIST_HEAD(, host) hosts;
	LIST_HEAD(, traps) ports;
};

static int wait_on(struct weft_watch *watch, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return epoll_ctl(watch->epoll, EPOLL_CTL_ADD, fd, &event);
}

struct weft_watch *weft_watch_open(unsigned timeout_ms, unsigned flags)
{
	struct weft_watch *watch;
	int error;

	if (timeout_ms < WEFT_WATCH_MIN_TIMEOUT_MS || timeout_ms > WEFT_WATCH_MAX_TIMEOUT_MS ||
	    (flags & ~WEFT_WATCH_NO_TRAPS)) {
		errno = EINVAL;
		return NULL;
	}
	watch = malloc(sizeof(*watch));
	if (!watch)
		return NULL;
	*watch = (struct weft_watch){ .process = getpid(),
				      .timeout_ms = timeout_ms,
				      .flags = flags,
				      .epoll = -1,
				      .timer = -1 };
	if ((watch->channel = rdma_create_event_channel()) &&
	    !fcntl(watch->channel->fd, F_SETFL, O_NONBLOCK) &&
	    (watch->epoll = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
	    (watch->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) >= 0 &&
	    !wait_on(watch, watch->channel->fd) && !wait_on(watch, watch->timer))
		return watch;
	error = errno;
	weft_watch_close(watch);
	errno = error;
	return NULL;
}

void weft_watch_close(struct weft_watch *watch)
{
	if (!watch)
		return;
	bool inherited = watch->process != getpid();

	for (struct host *host = LIST_FIRST(&watch->hosts), *next; host; host = next) {
		next = LIST_NEXT(host, entry);
		if (!inherited)
			host_end_probes(host);
		free(host);
	}
	for (struct traps *port = LIST_FIRST(&watch->ports), *next; port; port = next) {
		next = LIST_NEXT(port, entry);
		if (!inherited)
			traps_close(port);
		else if (port->fd >= 0)
			close(port->fd);
		free(port);
	}
	if (watch->channel)
		rdma_destroy_event_channel(watch->channel);
	if (watch->timer >= 0)
		close(watch->timer);
	if (watch->epoll >= 0)
		close(watch->epoll);
	free(watch);
}

int weft_watch_fd(const struct weft_watch *watch)
{
	return watch->epoll;
}

/* Gives each host one spelling, so that addresses compare as bytes. */
static int host_address(const struct sockaddr *given, struct sockaddr_storage *address)
{
	const struct sockaddr_in6 *given6 = (const struct sockaddr_in6 *)given;
	struct sockaddr_in6 *address6 = (struct sockaddr_in6 *)address;
	struct sockaddr_in *address4 = (struct sockaddr_in *)address;

	memset(address, 0, sizeof(*address));
	address->ss_family = given->sa_family;
	if (given->sa_family == AF_INET) {
		address4->sin_addr = ((const struct sockaddr_in *)given)->sin_addr;
	} else if (given->sa_family != AF_INET6) {
		return -EAFNOSUPPORT;
	} else if (IN6_IS_ADDR_V4MAPPED(&given6->sin6_addr)) {
		address4->sin_family = AF_INET;
		address4->sin_addr.s_addr = given6->sin6_addr.s6_addr32[3];
	} else {
		address6->sin6_addr = given6->sin6_addr;
		address6->sin6_scope_id = given6->sin6_scope_id;
	}
	return 0;
}

static struct host *find_host(struct weft_watch *watch, const struct sockaddr_storage *address)
{
	struct host *host;

	LIST_FOREACH(host, &watch->hosts, entry)
		if (!memcmp(&host->address, address, sizeof(struct sockaddr_in6)))
			break;
	return host;
}

static void set_ticking(struct weft_watch *watch, bool ticking)
{
	uint64_t tick_ns = ticking ? watch->timeout_ms * UINT64_C(1000000) / TICKS : 0;
	struct timespec tick = { tick_ns / 1000000000, tick_ns % 1000000000 };

	timerfd_settime(watch->timer, 0, &(struct itimerspec){ tick, tick }, NULL);
}

static int hold_host(struct weft_watch *watch, const struct sockaddr *given, struct host **held)
{
	struct sockaddr_storage address;
	struct host *host;
	int error = host_address(given, &address);

	if (error)
		return error;
	host = find_host(watch, &address);
	if (!host) {
		host = calloc(1, sizeof(*host));
		if (!host)
			return -ENOMEM;
		host->address = address;
		if (LIST_EMPTY(&watch->hosts))
			set_ticking(watch, true);
		LIST_INSERT_HEAD(&watch->hosts, host, entry);
	}
	host->users++;
	*held = host;
	return 0;
}

int weft_watch_add(struct weft_watch *watch, const struct sockaddr *address)
{
	struct host *host;
	int error = hold_host(watch, address, &host);

	if (error || host->users > 1)
		return error;
	error = host_probe(host, watch->channel);
	if (error)
		weft_watch_remove(watch, address);
	return error;
}

int weft_watch_add_peer(struct weft_watch *watch, struct rdma_cm_id *id)
{
	struct host *host;
	int error = hold_host(watch, rdma_get_peer_addr(id), &host);

	if (error || host->users > 1)
		return error;
	host->state = WEFT_WATCH_UP;
	host_learn_path(host, id);
	return 0;
}

int weft_watch_remove(struct weft_watch *watch, const struct sockaddr *given)
{
	struct sockaddr_storage address;
	struct host *host;
	int error = host_address(given, &address);

	if (error)
		return error;
	host = find_host(watch, &address);
	if (!host)
		return -ENOENT;
	if (--host->users)
		return 0;
	host_end_probes(host);
	LIST_REMOVE(host, entry);
	free(host);
	if (LIST_EMPTY(&watch->hosts))
		set_ticking(watch, false);
	return 0;
}

static void subscribe(struct weft_watch *watch, struct traps *port)
{
	if (port->fd < 0 && traps_open(port) && wait_on(watch, port->fd))
		traps_close(port);
	if (port->fd >= 0)
		traps_subscribe(port);
}

/* Subscribes on the port that leads to the host, unless that is done. */
static int listen_for_traps(struct weft_watch *watch, const struct host *host)
{
	struct traps *port;

	if (!host->has_path || (watch->flags & WEFT_WATCH_NO_TRAPS))
		return 0;
	LIST_FOREACH(port, &watch->ports, entry)
		if (port->port == host->port && !strcmp(port->device, host->device))
			return 0;
	port = malloc(sizeof(*port));
	if (!port)
		return -ENOMEM;
	*port = (struct traps){ .port = host->port, .fd = -1 };
	memcpy(port->device, host->device, sizeof(port->device));
	LIST_INSERT_HEAD(&watch->ports, port, entry);
	subscribe(watch, port);
	return 0;
}

/* Each of these three handles one input. It returns 1, or 0 if none waits, or a negative errno. */

static int take_cm_event(struct weft_watch *watch)
{
	struct rdma_cm_event *event;
	struct host *host;
	int error;

	/* Far cheaper than asking rdma_cm, and most ticks find nothing. */
	if (!poll(&(struct pollfd){ watch->channel->fd, POLLIN }, 1, 0))
		return 0;
	if (rdma_get_cm_event(watch->channel, &event))
		return errno == EAGAIN ? 0 : -errno;
	host = ((struct probe *)event->id->context)->host;
	host_take_event(event);
	error = listen_for_traps(watch, host);
	return error ? error : 1;
}

static int apply_port_news(struct weft_watch *watch, const struct port_news *news)
{
	struct host *host;
	int error;

	LIST_FOREACH(host, &watch->hosts, entry) {
		if (!host->has_path || memcmp(host->path.dgid.raw, news->gid.raw, 16))
			continue;
		/* A port in service says nothing of the CPU behind it, so that is asked. */
		if (!news->in_service)
			host_lost_port(host);
		else if ((error = host_probe(host, watch->channel)))
			return error;
	}
	return 1;
}

static int take_trap(struct weft_watch *watch)
{
	struct port_news news;
	struct traps *port;

	LIST_FOREACH(port, &watch->ports, entry) {
		int result = port->fd < 0 ? 0 : traps_next(port, &news);

		if (result > 0)
			return apply_port_news(watch, &news);
		/* The probes go on alone until the port can be opened again. */
		if (result < 0)
			traps_close(port);
	}
	return 0;
}

static int take_tick(struct weft_watch *watch)
{
	uint64_t expirations;
	struct traps *port;
	struct host *host;
	int error;

	if (read(watch->timer, &expirations, sizeof(expirations)) < 0)
		return errno == EAGAIN ? 0 : -errno;
	watch->ticks++;
	LIST_FOREACH(port, &watch->ports, entry) {
		unsigned period_ms =
			traps_subscribed(port) ? RESUBSCRIBE_MS : RETRY_SUBSCRIPTION_MS;

		if (watch->ticks % (period_ms * TICKS / watch->timeout_ms + 1) == 0)
			subscribe(watch, port);
	}
	LIST_FOREACH(host, &watch->hosts, entry)
		if ((error = host_tick(host, watch->channel)))
			return error;
	return 1;
}

static bool take_news(struct weft_watch *watch, struct weft_watch_event *event)
{
	struct host *host;

	LIST_FOREACH(host, &watch->hosts, entry) {
		if (!host->has_news)
			continue;
		host->has_news = false;
		*event = (struct weft_watch_event){ host->address, host->state, host->cause };
		return true;
	}
	return false;
}

int weft_watch_next(struct weft_watch *watch, struct weft_watch_event *event)
{
	bool ticked = false;

	while (!take_news(watch, event)) {
		/* Answers come before the tick that would count them as missing. */
		int result = take_cm_event(watch);

		if (!result)
			result = take_trap(watch);
		if (!result && !ticked) {
			result = take_tick(watch);
			ticked = true;
		}
		if (result <= 0)
			return result;
	}
	return 1;
}
