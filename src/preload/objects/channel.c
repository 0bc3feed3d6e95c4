#include "preload/objects/channel.h"

#include <string.h>
#include <sys/epoll.h>

#include "ipc/ticket.h"
#include "preload/hooks/descriptors.h"

enum {
	/* A pipe costs some calls to the daemon, which a channel with few events is better without.
	 */
	READS_BEFORE_PIPE = 8,
	READS_AFTER_REFUSAL = 1024,
};

/* This process's channels that have a hidden socket. */
static LIST_HEAD(, channel) hiding;
static pthread_mutex_t hiding_lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_parents_channels(void)
{
	LIST_INIT(&hiding);
	pthread_mutex_init(&hiding_lock, NULL);
}

static void make_plain(struct channel *channel)
{
	struct call call;

	pthread_mutex_lock(&channel->lock);
	channel->page = NULL;
	call_init(&call, VERBS_SET_EVENT_PIPE, channel->object.id, 0);
	call_daemon(channel->object.process, &call);
	descriptor_copy_onto(channel->hidden.fd, channel->fd);
	channel->socket.fd = channel->fd;
	pthread_mutex_unlock(&channel->lock);
}

/* An adapter's channel can raise SIGIO, and so can a socket, but not an epoll set. */
static void prepare_for_sigio(int fd)
{
	struct channel *channel;

	pthread_mutex_lock(&hiding_lock);
	LIST_FOREACH(channel, &hiding, link)
		if (channel->fd == fd && channel->page &&
		    !process_inherited(channel->object.process))
			make_plain(channel);
	pthread_mutex_unlock(&hiding_lock);
}

__attribute__((constructor)) static void prepare_channels(void)
{
	pthread_atfork(NULL, NULL, forget_parents_channels);
	before_sigio = prepare_for_sigio;
}

static int watch_socket(int epoll_fd, int operation, int socket)
{
	struct epoll_event event = { EPOLLIN };

	/* Not libc's call, which `weft sockets` replaces. */
	return syscall(SYS_epoll_ctl, epoll_fd, operation, socket, &event);
}

/* Returns an epoll set of the socket, which is then hidden; or the socket, if that cannot be. */
static int hide(struct channel *channel, int socket)
{
	struct process *process = channel->object.process;
	int epoll_fd;

	if (!event_fds_reserve(process))
		return socket;
	private_fd_adopt(&channel->hidden, socket);
	channel->socket.fd = channel->hidden.fd;
	epoll_fd = syscall(SYS_epoll_create1, EPOLL_CLOEXEC);
	if (epoll_fd >= 0 && !watch_socket(epoll_fd, EPOLL_CTL_ADD, channel->hidden.fd))
		return epoll_fd;
	if (epoll_fd >= 0)
		syscall(SYS_close, epoll_fd);
	event_fds_release(process);
	channel->hidden.inode = 0;
	return channel->hidden.fd;
}

void channel_open(struct channel *channel, int socket, uint32_t page_index, bool inherited)
{
	int fd;

	private_fd_close(&channel->hidden);
	private_fd_close(&channel->socket.stand_in);
	pthread_mutex_init(&channel->lock, NULL);
	memset(channel->cqs, 0, sizeof(channel->cqs));
	channel->page = NULL;
	channel->pipe = NULL;
	channel->reads_until_pipe = READS_BEFORE_PIPE;
	fd = page_index ? hide(channel, socket) : socket;
	if (inherited)
		descriptor_move_onto(fd, channel->fd);
	else
		channel->fd = fd;
	if (!channel->hidden.inode) {
		channel->socket.fd = channel->fd;
		return;
	}
	channel->page = &channel->object.process->page->channels[page_index];
	pthread_mutex_lock(&hiding_lock);
	LIST_INSERT_HEAD(&hiding, channel, link);
	pthread_mutex_unlock(&hiding_lock);
}

void channel_close(struct channel *channel)
{
	struct process *process = channel->object.process;

	if (channel->hidden.inode && !process_inherited(process)) {
		pthread_mutex_lock(&hiding_lock);
		LIST_REMOVE(channel, link);
		pthread_mutex_unlock(&hiding_lock);
		event_pipe_put(process, channel->pipe);
		event_fds_release(process);
	}
	private_fd_close(&channel->hidden);
	channel->socket.fd = channel->fd;
	event_socket_close(&channel->socket);
}

/* A forked child may have the old socket too, so closing it would not take it out of the set. */
int channel_orphan(struct channel *channel)
{
	int error;

	if (!channel->page || channel->socket.stand_in.inode)
		return event_socket_orphan(&channel->socket);
	watch_socket(channel->fd, EPOLL_CTL_DEL, channel->socket.fd);
	error = event_socket_orphan(&channel->socket);
	private_fd_identify(&channel->hidden, channel->socket.fd);
	watch_socket(channel->fd, EPOLL_CTL_ADD, channel->socket.fd);
	return error;
}

void channel_add_cq(struct cq *cq)
{
	struct channel *channel;

	if (!cq->ibv.channel)
		return;
	channel = channel_of(cq->ibv.channel);
	pthread_mutex_lock(&channel->lock);
	LIST_INSERT_HEAD(&channel->cqs[cq->object.id % CHANNEL_BUCKETS], cq, on_channel);
	pthread_mutex_unlock(&channel->lock);
}

/* The lock keeps readers from the CQ's ring, which the daemon may at once give to another CQ. */
int channel_destroy_cq(struct cq *cq, struct call *call)
{
	struct channel *channel;
	int error;

	if (!cq->ibv.channel)
		return call_destroy(&cq->object, call);
	channel = channel_of(cq->ibv.channel);
	pthread_mutex_lock(&channel->lock);
	call->request.destroy.completion_events -= cq->events_by_pipe;
	error = call_destroy(&cq->object, call);
	call->reply.destroy.completion_events += cq->events_by_pipe;
	if (!error)
		LIST_REMOVE(cq, on_channel);
	pthread_mutex_unlock(&channel->lock);
	return error;
}

/* Posters may use the pipe once we have it. The daemon may have closed it again by then. */
static void ask_for_pipe(struct channel *channel, struct channel_page *page)
{
	struct event_pipe *pipe = event_pipe_make(&channel->object, channel->fd);
	uint32_t offered = pipe ? pipe->id | PIPE_OFFERED : 0;

	channel->reads_until_pipe = pipe ? READS_BEFORE_PIPE : READS_AFTER_REFUSAL;
	event_pipe_replace(channel->object.process, &channel->pipe, pipe);
	if (pipe)
		atomic_compare_exchange_strong(&page->pipe, &offered, pipe->id);
}

/* The record's CQ, if this is what ends its ticket. */
static struct cq *redeem(struct channel *channel, struct ticket_record record)
{
	struct cq *cq;
	bool ended;

	LIST_FOREACH(cq, &channel->cqs[record.cq % CHANNEL_BUCKETS], on_channel)
		if (cq->object.id == record.cq)
			break;
	if (!cq)
		return NULL;
	pthread_mutex_lock(&cq->lock);
	ended = ticket_end(cq->ring.shared, record.ticket);
	pthread_mutex_unlock(&cq->lock);
	cq->events_by_pipe += ended;
	return ended ? cq : NULL;
}

struct cq *channel_read_pipe(struct channel *channel, struct channel_page *page)
{
	struct ticket_record record;
	struct cq *cq = NULL;

	pthread_mutex_lock(&channel->lock);
	if (channel->pipe && channel->pipe->id != page->pipe)
		event_pipe_replace(channel->object.process, &channel->pipe, NULL);
	if (!channel->pipe && channel->page && !channel->reads_until_pipe--)
		ask_for_pipe(channel, page);
	while (!cq && channel->pipe && page->in_pipe &&
	       syscall(SYS_read, channel->pipe->fd.fd, &record, sizeof(record)) == sizeof(record)) {
		page->in_pipe--;
		cq = redeem(channel, record);
	}
	pthread_mutex_unlock(&channel->lock);
	return cq;
}
