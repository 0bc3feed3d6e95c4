#include "daemon/adapter/objects/event_pipe.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "daemon/core/descriptors.h"
#include "ipc/ticket.h"

/* A poster whose ticket is unfinished for so long is stopped, dead or without a CPU. */
#define STALL (2 * MILLISECOND)

enum {
	/* Small, since a user's pipes share one allowance. What does not fit goes by the socket. */
	PIPE_BYTES = 8192,
};

struct event_pipe {
	struct channel *channel;
	uint32_t id;
	int fd;	      /* open for reading and writing, so that no writer can get SIGPIPE */
	int epoll_fd; /* the program's descriptor for the channel */
	GList link;
};

void channel_take_page(struct channel *channel)
{
	struct process *process = channel->object.owner;
	uint32_t index = 1;

	while (index < CHANNEL_PAGES && process->channel_pages_used[index])
		index++;
	if (index == CHANNEL_PAGES || process->checked || process->client->guest)
		return;
	process->channel_pages_used[index] = true;
	channel->page_index = index;
	channel->page = &process->page->channels[index];
	channel->page->in_socket = channel->page->nappers = channel->page->sleepers = 0;
	event_socket_set_page(channel->events, channel->page);
}

void channel_give_back_page(struct channel *channel)
{
	event_pipe_close(channel);
	channel->object.owner->channel_pages_used[channel->page_index] = false;
}

/* One descriptor for both ends, or -1. */
static int new_pipe(void)
{
	g_autofree char *path = NULL;
	int ends[2], fd;

	if (pipe2(ends, O_CLOEXEC))
		return -1;
	fcntl(ends[0], F_SETPIPE_SZ, PIPE_BYTES);
	path = g_strdup_printf("/proc/self/fd/%d", ends[0]);
	fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	close(ends[0]);
	close(ends[1]);
	return fd;
}

bool event_pipe_open(struct channel *channel, int epoll_fd)
{
	struct process *process = channel->object.owner;
	struct event_pipe *pipe;
	int fd;

	event_pipe_close(channel);
	fd = channel->page && descriptors_plentiful() ? new_pipe() : -1;
	if (fd < 0 || epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ EPOLLIN })) {
		if (fd >= 0)
			close(fd);
		close(epoll_fd);
		return false;
	}
	process->last_pipe = process->last_pipe + 2 ?: 2;
	pipe = channel->pipe = g_new(struct event_pipe, 1);
	*pipe = (struct event_pipe){ channel, process->last_pipe, fd, epoll_fd, { pipe } };
	g_queue_push_tail_link(&process->adapters->event_pipes, &pipe->link);
	channel->page->in_pipe = 0;
	channel->page->pipe = pipe->id | PIPE_OFFERED;
	return true;
}

int event_pipe_fd(const struct channel *channel, uint32_t id)
{
	return channel && channel->pipe && channel->pipe->id == id ? channel->pipe->fd : -1;
}

bool event_pipe_holds_any(const struct channel *channel)
{
	return channel->pipe && poll(&(struct pollfd){ channel->pipe->fd, POLLIN }, 1, 0) > 0;
}

static uint32_t open_ticket(const struct cq *cq)
{
	return ticket_in(cq->ring.shared->delivered);
}

static void send_in_place(struct cq *cq, uint32_t ticket)
{
	if (ticket_end(cq->ring.shared, ticket))
		cq_send_events(cq, 1);
}

/* Returns whether the pipe may hold more, as it can where pages are large. */
static bool move_records(struct channel *channel)
{
	struct ticket_record records[PIPE_BYTES / sizeof(struct ticket_record)];
	ssize_t length = read(channel->pipe->fd, records, sizeof(records));

	for (ssize_t i = 0; i < length / (ssize_t)sizeof(*records); i++) {
		struct cq *cq = object_of_kind(channel->object.owner, records[i].cq, OBJECT_CQ);

		channel->page->in_pipe--;
		if (cq && cq->channel == channel)
			send_in_place(cq, records[i].ticket);
	}
	return length == sizeof(records);
}

/* With a limit, since a program could keep the pipe full. */
static void empty_into_socket(struct channel *channel)
{
	for (long left = getpagesize(); move_records(channel) && left > 0; left -= PIPE_BYTES)
		;
}

/*
 * We clear `pipe` and then look at the tickets. A poster opens its ticket and then reads `pipe`. So
 * either we end its ticket, or it writes no record and tells us.
 */
void event_pipe_close(struct channel *channel)
{
	struct event_pipe *pipe = channel->pipe;
	GQueue *cqs = &channel->object.context->objects[OBJECT_CQ];

	if (!pipe)
		return;
	event_socket_begin_move(channel->events);
	channel->page->pipe = 0;
	epoll_ctl(pipe->epoll_fd, EPOLL_CTL_DEL, pipe->fd, NULL);
	empty_into_socket(channel);
	for (GList *link = cqs->head; link; link = link->next)
		if (((struct cq *)link->data)->channel == channel)
			send_in_place(link->data, open_ticket(link->data));
	event_socket_end_move(channel->events);
	g_queue_unlink(&channel->object.owner->adapters->event_pipes, &pipe->link);
	close(pipe->fd);
	close(pipe->epoll_fd);
	g_clear_pointer(&channel->pipe, g_free);
}

bool event_pipes_close_one(struct adapters *adapters)
{
	struct event_pipe *pipe = g_queue_peek_head(&adapters->event_pipes);

	if (pipe)
		event_pipe_close(pipe->channel);
	return pipe;
}

static void move_to_socket(struct channel *channel)
{
	if (!channel->pipe)
		return;
	event_socket_begin_move(channel->events);
	empty_into_socket(channel);
	event_socket_end_move(channel->events);
}

/*
 * If the ticket's record is not in the pipe, its poster may still write it. That would make the
 * channel readable with no event to read, so the pipe must go.
 */
static void take_over(struct cq *cq, uint32_t ticket)
{
	move_to_socket(cq->channel);
	if (open_ticket(cq) == ticket)
		event_pipe_close(cq->channel);
	send_in_place(cq, ticket);
}

static uint32_t unfinished_ticket(const struct cq *cq)
{
	uint64_t delivered = cq->ring.shared->delivered;

	return delivered & TICKET_UNFINISHED ? ticket_in(delivered) : 0;
}

static void on_stall(struct timer *timer)
{
	struct cq *cq = container_of(timer, struct cq, stall);

	if (unfinished_ticket(cq) == cq->watched_ticket)
		take_over(cq, cq->watched_ticket);
}

void event_pipe_watch(struct cq *cq)
{
	uint32_t ticket;

	if (!cq->channel || !cq->channel->page)
		return;
	if (cq->channel->page->sleepers)
		move_to_socket(cq->channel);
	ticket = unfinished_ticket(cq);
	if (!ticket || (ticket == cq->watched_ticket && timer_running(&cq->stall)))
		return;
	cq->watched_ticket = ticket;
	timer_stop(&cq->stall);
	timer_init(&cq->stall, cq->object.owner->adapters->loop, on_stall);
	timer_start_after(&cq->stall, STALL);
}

void event_pipe_end_tickets(struct cq *cq)
{
	uint32_t ticket = ticket_in(atomic_fetch_or(&cq->ring.shared->delivered, TICKETS_ENDED));

	timer_stop(&cq->stall);
	if (ticket && cq->channel && cq->channel->page)
		take_over(cq, ticket);
}
