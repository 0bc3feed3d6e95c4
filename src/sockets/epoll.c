#include "sockets/epoll.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "sockets/descriptors.h"
#include "sockets/device.h"
#include "sockets/io.h"
#include "sockets/libc.h"
#include "sockets/wait.h"

struct epoll_item {
	LIST_ENTRY(epoll_item) connection_entry;
	LIST_ENTRY(epoll_item) set_entry;
	TAILQ_ENTRY(epoll_item) ready_entry;
	struct epoll_set *set;
	struct connection *connection;
	int fd;
	struct epoll_event event;
	bool spent; /* one-shot, and reported */
	bool queued;
};

struct epoll_set {
	LIST_ENTRY(epoll_set) entry;
	int fd;
	unsigned descriptors;
	int bell;
	bool rung;
	bool nested;
	bool kernel_first;
	LIST_HEAD(, epoll_item) items;
	/* Items that may have events. Each is asked when its turn comes. */
	TAILQ_HEAD(, epoll_item) ready;
	unsigned ready_count;
};

static LIST_HEAD(, epoll_set) sets;
static unsigned nested_sets;

/* No program has this address, so none can have registered it. */
#define BELL_DATA ((uint64_t)(uintptr_t)&sets)

struct epoll_set *epoll_set_create(int fd)
{
	struct epoll_set *set = fd < MAX_DESCRIPTORS ? malloc(sizeof(*set)) : NULL;

	if (!set)
		return NULL;
	*set = (struct epoll_set){ .fd = fd, .descriptors = 1, .bell = -1 };
	TAILQ_INIT(&set->ready);
	LIST_INSERT_HEAD(&sets, set, entry);
	descriptor_set(fd, KIND_EPOLL, set);
	return set;
}

static void update_bell(struct epoll_set *set)
{
	eventfd_t rings;

	if (set->rung && !set->ready_count) {
		eventfd_read(set->bell, &rings);
		set->rung = false;
	} else if (!set->rung && set->ready_count && (set->nested || waiters_sleep_in(set))) {
		set->rung = !eventfd_write(set->bell, 1);
	}
}

static void enqueue(struct epoll_item *item)
{
	if (item->queued)
		return;
	TAILQ_INSERT_TAIL(&item->set->ready, item, ready_entry);
	item->set->ready_count++;
	item->queued = true;
}

static void dequeue(struct epoll_item *item)
{
	if (!item->queued)
		return;
	TAILQ_REMOVE(&item->set->ready, item, ready_entry);
	item->set->ready_count--;
	item->queued = false;
}

static void remove_item(struct epoll_item *item)
{
	dequeue(item);
	update_bell(item->set);
	LIST_REMOVE(item, connection_entry);
	LIST_REMOVE(item, set_entry);
	free(item);
}

void epoll_set_hold(struct epoll_set *set)
{
	set->descriptors++;
}

void epoll_set_release(struct epoll_set *set, int fd)
{
	if (--set->descriptors) {
		set->fd = descriptor_find(set, 0);
		return;
	}
	nested_sets -= set->nested;
	set->nested = false;
	for (struct epoll_item *item = LIST_FIRST(&set->items), *next; item; item = next) {
		next = LIST_NEXT(item, set_entry);
		remove_item(item);
	}
	private_close(set->bell);
	LIST_REMOVE(set, entry);
	free(set);
}

static uint32_t wanted(const struct epoll_item *item)
{
	return item->spent ? 0 : item->event.events | EPOLLERR | EPOLLHUP;
}

void epoll_notify(struct connection *connection, int events)
{
	struct epoll_item *item;

	LIST_FOREACH(item, &connection->epoll_items, connection_entry) {
		if (!connection->direct && (wanted(item) & with_synonyms(events))) {
			enqueue(item);
			update_bell(item->set);
		}
	}
}

static uint32_t events_of(const struct epoll_item *item)
{
	int events = item->spent || item->connection->direct ? 0 : io_poll(item->connection);

	/* Looking may have made it direct, and then only the kernel may report it. */
	return item->connection->direct ? 0 : wanted(item) & events;
}

void epoll_refresh_nested(void)
{
	struct epoll_set *set;

	if (!nested_sets)
		return;
	LIST_FOREACH(set, &sets, entry) {
		struct epoll_item *item;

		if (!set->nested)
			continue;
		while ((item = TAILQ_FIRST(&set->ready)) && !events_of(item))
			dequeue(item);
		update_bell(set);
	}
}

void epoll_set_nest(struct epoll_set *set)
{
	nested_sets += !set->nested;
	set->nested = true;
	devices_recall_channel();
	devices_arm();
	epoll_refresh_nested();
}

bool epoll_needs_events(void)
{
	return nested_sets;
}

static int hang_bell(struct epoll_set *set)
{
	struct epoll_event event = { EPOLLIN, { .u64 = BELL_DATA } };
	int error;

	if (set->bell >= 0)
		return 0;
	set->bell = private_adopt(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
	if (set->bell < 0)
		return -EMFILE;
	if (!epoll_ctl(set->fd, EPOLL_CTL_ADD, set->bell, &event))
		return 0;
	error = -errno;
	private_close(set->bell);
	set->bell = -1;
	return error;
}

static int find_set(int epoll, struct epoll_set **set)
{
	bool known = kind_of(epoll) == KIND_EPOLL;
	int error;

	if (!known && (epoll < 0 || kind_of(epoll) != KIND_FOREIGN))
		return epoll < 0 ? -EBADF : -EINVAL;
	/* One that we did not see made is proved to be an epoll descriptor by taking the bell. */
	*set = known ? descriptors[epoll].set : epoll_set_create(epoll);
	if (!*set)
		return -ENOMEM;
	error = hang_bell(*set);
	if (error && !known)
		descriptor_release(epoll, true);
	return known && error == -EMFILE ? 0 : error;
}

static struct epoll_item *find_item(struct epoll_set *set, struct connection *connection, int fd)
{
	struct epoll_item *item;

	LIST_FOREACH(item, &connection->epoll_items, connection_entry)
		if (item->set == set && item->fd == fd)
			break;
	return item;
}

static struct epoll_item *add_item(struct epoll_set *set, struct connection *connection, int fd)
{
	struct epoll_item *item = malloc(sizeof(*item));

	if (!item)
		return NULL;
	*item = (struct epoll_item){ .set = set, .connection = connection, .fd = fd };
	LIST_INSERT_HEAD(&connection->epoll_items, item, connection_entry);
	LIST_INSERT_HEAD(&set->items, item, set_entry);
	return item;
}

static int check_request(int operation, const struct epoll_item *item,
			 const struct epoll_event *event)
{
	if (operation == EPOLL_CTL_DEL)
		return item ? 0 : -ENOENT;
	if (operation != EPOLL_CTL_ADD && operation != EPOLL_CTL_MOD)
		return -EINVAL;
	if (!event)
		return -EFAULT;
	if (operation == EPOLL_CTL_ADD)
		return item ? -EEXIST : 0;
	if (!item)
		return -ENOENT;
	return (event->events | item->event.events) & EPOLLEXCLUSIVE ? -EINVAL : 0;
}

/* A socket that is direct is registered with the kernel too. */
static int control_item(int epoll, int operation, int fd, struct epoll_event *event)
{
	struct connection *connection = descriptors[fd].connection;
	struct epoll_item *item;
	struct epoll_set *set;
	int error = find_set(epoll, &set);

	if (error)
		return error;
	item = find_item(set, connection, fd);
	error = check_request(operation, item, event);
	if (error)
		return error;
	if (operation != EPOLL_CTL_DEL && (event->events & EPOLLONESHOT))
		connection_forbid_direct(connection);
	if ((operation == EPOLL_CTL_DEL ? connection->direct : connection_is_direct(connection)) &&
	    epoll_ctl(epoll, operation, fd, event))
		return -errno;
	if (operation == EPOLL_CTL_DEL) {
		remove_item(item);
		return 0;
	}
	if (!item && !(item = add_item(set, connection, fd)))
		return -ENOMEM;
	item->event = *event;
	item->spent = false;
	if (events_of(item)) {
		readiness_changes++;
		enqueue(item);
		update_bell(set);
	}
	return 0;
}

int epoll_control(int epoll, int operation, int fd, struct epoll_event *event)
{
	enum kind kind = kind_of(fd);

	if (kind == KIND_SWITCHED || kind == KIND_UNCONNECTED)
		return control_item(epoll, operation, fd, event);
	if (epoll_ctl(epoll, operation, fd, event))
		return -errno;
	if (kind == KIND_EPOLL)
		epoll_set_nest(descriptors[fd].set);
	return 0;
}

void epoll_set_direct(struct connection *connection, bool direct)
{
	struct epoll_item *item;

	if (direct == connection->direct)
		return;
	connection->direct = direct;
	readiness_changes++;
	LIST_FOREACH(item, &connection->epoll_items, connection_entry) {
		struct epoll_event event = { item->spent ? EPOLLONESHOT : item->event.events,
					     item->event.data };
		/* A registration outlives its descriptor while there is a duplicate. */
		int fd = switched(item->fd) == connection ? item->fd : connection->fd;

		epoll_ctl(item->set->fd, direct ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, fd, &event);
	}
}

void epoll_forget(struct connection *connection)
{
	for (struct epoll_item *item = LIST_FIRST(&connection->epoll_items), *next; item;
	     item = next) {
		next = LIST_NEXT(item, connection_entry);
		remove_item(item);
	}
}

/*
 * The bells are shared with the parent, so the child leaves them alone until it waits. Then it
 * must look at every item, since no event of the parent's will come to it.
 */
void epoll_after_fork(void)
{
	struct epoll_item *item;
	struct epoll_set *set;

	nested_sets = 0;
	LIST_FOREACH(set, &sets, entry) {
		set->rung = set->nested = false;
		LIST_FOREACH(item, &set->items, set_entry)
			if (item->connection->stream)
				enqueue(item);
	}
}

/* Each queued item gets one turn. One that is level-triggered and has events goes to the back. */
static int gather_ours(struct epoll_set *set, struct epoll_event *events, int room)
{
	int count = 0;

	for (unsigned turns = set->ready_count; turns && count < room; turns--) {
		struct epoll_item *item = TAILQ_FIRST(&set->ready);
		uint32_t found = events_of(item);

		dequeue(item);
		if (!found)
			continue;
		events[count++] = (struct epoll_event){ found, item->event.data };
		item->spent = item->event.events & EPOLLONESHOT;
		if (!(item->event.events & (EPOLLET | EPOLLONESHOT)))
			enqueue(item);
	}
	update_bell(set);
	return count;
}

static int drop_bell(struct epoll_event *events, int count)
{
	for (int i = 0; i < count; i++)
		if (events[i].data.u64 == BELL_DATA)
			events[i--] = events[--count];
	return count;
}

static int gather_kernels(int epoll, struct epoll_event *events, int room)
{
	int count = room ? epoll_wait(epoll, events, room, 0) : 0;

	return count < 0 ? -errno : drop_bell(events, count);
}

/* The two sources take turns at going first, so that neither can starve the other. */
static int gather(struct epoll_set *set, struct epoll_event *events, int room, bool asks_kernel)
{
	int first, second;

	epoll_refresh_nested();
	if (!asks_kernel)
		return gather_ours(set, events, room);
	set->kernel_first = !set->kernel_first;
	if (set->kernel_first) {
		first = gather_kernels(set->fd, events, room);
		second = first < 0 ? 0 : gather_ours(set, events + first, room - first);
	} else {
		first = gather_ours(set, events, room);
		second = gather_kernels(set->fd, events + first, room - first);
	}
	return first < 0 || (second < 0 && !first) ? MIN(first, second) : first + MAX(second, 0);
}

static bool sleeps_at_once(const struct epoll_set *set)
{
	return !set->ready_count && !devices_have_links();
}

int epoll_gather(struct call *call, int epoll, struct epoll_event *events, int room,
		 uint64_t deadline, const sigset_t *mask)
{
	struct wait wait = { call, deadline };

	if (room <= 0)
		return -EINVAL;
	wait_poll();
	while (kind_of(epoll) == KIND_EPOLL) {
		struct epoll_set *set = descriptors[epoll].set;
		bool is_over = wait_is_over(&wait);
		/* A sleep that comes at once asks the kernel anyway. */
		bool asks_kernel = is_over || !(wait.set_is_quiet || sleeps_at_once(set));
		int count = gather(set, events, room, asks_kernel);

		wait.set_is_quiet = false;
		if (count || wait.is_interrupted)
			return count ?: -EINTR;
		/* Unlike ppoll(), it lets no signal in if it was given no time. */
		if (is_over)
			return wait_time_out(&wait, deadline ? mask : NULL);
		if (set->ready_count || (!LIST_EMPTY(&set->items) && wait_spin(&wait)))
			continue;
		wait.has_no_bell = !LIST_EMPTY(&set->items) && hang_bell(set);
		count = wait_sleep_in_epoll(&wait, set, epoll, events, room, mask);
		if (count < 0 || (count = drop_bell(events, count)))
			return count;
	}
	return -EBADF;
}
