#include "daemon/adapter/objects/event_socket.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

/*
 * Past this many, a record joins an equal one that is waiting, whatever came between. So a program
 * that never reads costs one entry for each object and type, and loses no event.
 */
enum {
	ORDERED_BACKLOG = 4096
};

struct waiting {
	struct event_record record;
	uint64_t count;
};

struct event_socket {
	struct loop *loop;
	ev_io writable;
	int program_end;
	GQueue backlog;		   /* of struct waiting */
	GHashTable *merged;	   /* those past ORDERED_BACKLOG, as a set */
	struct channel_page *page; /* or NULL */
};

static guint waiting_hash(const void *key)
{
	const struct event_record *record = key;

	return g_int64_hash(&record->cookie) + record->type;
}

static gboolean waiting_equal(const void *a, const void *b)
{
	return !memcmp(a, b, sizeof(struct event_record));
}

static bool try_send(const struct event_socket *socket, const struct event_record *record)
{
	struct channel_page *page = socket->page;
	bool sent;

	if (page)
		page->in_socket++;
	sent = send(socket->writable.fd, record, sizeof(*record), MSG_DONTWAIT | MSG_NOSIGNAL) >
		       0 ||
	       errno != EAGAIN;
	if (page && sent)
		channel_announce(page);
	else if (page)
		page->in_socket--;
	return sent;
}

static void forget(struct event_socket *socket, GList *link)
{
	if (g_hash_table_lookup(socket->merged, link->data) == link->data)
		g_hash_table_remove(socket->merged, link->data);
	g_free(link->data);
	g_queue_delete_link(&socket->backlog, link);
}

static void send_backlog(struct event_socket *socket)
{
	struct waiting *waiting;

	while ((waiting = g_queue_peek_head(&socket->backlog)) &&
	       try_send(socket, &waiting->record))
		if (!--waiting->count)
			forget(socket, socket->backlog.head);
	if (waiting)
		ev_io_start(socket->loop->ev, &socket->writable);
	else
		ev_io_stop(socket->loop->ev, &socket->writable);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
	send_backlog(container_of(watcher, struct event_socket, writable));
}

struct event_socket *event_socket_new(struct loop *loop)
{
	struct event_socket *socket;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return NULL;
	socket = g_new0(struct event_socket, 1);
	ev_io_init(&socket->writable, on_writable, ends[0], EV_WRITE);
	socket->loop = loop;
	socket->program_end = ends[1];
	socket->merged = g_hash_table_new(waiting_hash, waiting_equal);
	return socket;
}

void event_socket_free(struct event_socket *socket)
{
	ev_io_stop(socket->loop->ev, &socket->writable);
	/* The socket's end is news too, for a reader whose process has been cut off. */
	if (socket->page)
		socket->page->in_socket++;
	close(socket->writable.fd);
	if (socket->page)
		channel_announce(socket->page);
	close(socket->program_end);
	g_hash_table_unref(socket->merged);
	g_queue_clear_full(&socket->backlog, g_free);
	g_free(socket);
}

int event_socket_program_end(const struct event_socket *socket)
{
	return socket->program_end;
}

void event_socket_set_page(struct event_socket *socket, struct channel_page *page)
{
	socket->page = page;
}

void event_socket_begin_move(struct event_socket *socket)
{
	if (socket->page)
		socket->page->moves |= 1;
}

void event_socket_end_move(struct event_socket *socket)
{
	if (socket->page)
		socket->page->moves++;
}

static struct waiting *new_waiting(struct event_record record, uint32_t count)
{
	return g_memdup2(&(struct waiting){ record, count }, sizeof(struct waiting));
}

void event_socket_send(struct event_socket *socket, struct event_source *source,
		       struct event_record record, uint32_t count)
{
	bool merges = socket->backlog.length >= ORDERED_BACKLOG;
	struct waiting *waiting = merges ? g_hash_table_lookup(socket->merged, &record) : NULL;

	if (source)
		source->sent += count;
	if (waiting) {
		waiting->count += count;
	} else if (count > 1 || socket->backlog.length || !try_send(socket, &record)) {
		waiting = new_waiting(record, count);
		g_queue_push_tail(&socket->backlog, waiting);
		if (merges)
			g_hash_table_add(socket->merged, waiting);
		send_backlog(socket);
	}
}

/* Moves what is in the socket to the front of the backlog. put_back() must follow. */
static void take_back(struct event_socket *socket)
{
	GList *first = socket->backlog.head;
	struct event_record record;

	event_socket_begin_move(socket);
	while (recv(socket->program_end, &record, sizeof(record), MSG_DONTWAIT) == sizeof(record)) {
		g_queue_insert_before(&socket->backlog, first, new_waiting(record, 1));
		if (socket->page)
			socket->page->in_socket--;
	}
}

static void put_back(struct event_socket *socket)
{
	send_backlog(socket);
	event_socket_end_move(socket);
}

bool event_socket_holds(struct event_socket *socket, struct event_record record)
{
	bool found = false;

	take_back(socket);
	for (GList *link = socket->backlog.head; link && !found; link = link->next)
		found = waiting_equal(link->data, &record);
	put_back(socket);
	return found;
}

uint32_t event_socket_withdraw(struct event_socket *socket, struct event_source *source,
			       uint64_t cookie, uint32_t acknowledged)
{
	GList *next;

	if (source->sent == acknowledged)
		return acknowledged;
	take_back(socket);
	for (GList *link = socket->backlog.head; link; link = next) {
		const struct waiting *waiting = link->data;

		next = link->next;
		if (waiting->record.cookie == cookie) {
			source->sent -= waiting->count;
			forget(socket, link);
		}
	}
	put_back(socket);
	return source->sent;
}
