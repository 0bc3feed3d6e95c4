#include "preload/objects/event_pipe.h"

#include <stdlib.h>
#include <sys/resource.h>

enum {
	SHARE_OF_LIMIT = 8 /* an eighth */
};

bool event_fds_reserve(struct process *process)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	if (process->event_fd_count++ < limit.rlim_cur / SHARE_OF_LIMIT)
		return true;
	event_fds_release(process);
	return false;
}

void event_fds_release(struct process *process)
{
	process->event_fd_count--;
}

/* Makes a call whose reply brings the pipe's descriptor. Returns whether one came. */
static bool fetch(struct process *process, struct event_pipe *pipe, struct call *call)
{
	if (!event_fds_reserve(process))
		return false;
	if (call_daemon(process, call) || call->fd < 0) {
		event_fds_release(process);
		return false;
	}
	private_fd_adopt(&pipe->fd, call->fd);
	return true;
}

static void list(struct process *process, struct event_pipe *pipe, uint32_t consumer, uint32_t id)
{
	pipe->consumer = consumer;
	pipe->id = id;
	pthread_mutex_lock(&process->peers_lock);
	pipe->references = 1;
	LIST_INSERT_HEAD(&process->event_pipes, pipe, link);
	pthread_mutex_unlock(&process->peers_lock);
}

struct event_pipe *event_pipe_make(const struct object *channel, int epoll_fd)
{
	struct process *process = channel->process;
	struct event_pipe *pipe = calloc(1, sizeof(*pipe));
	struct call call;

	call_init(&call, VERBS_SET_EVENT_PIPE, channel->id, 0);
	call.give = &epoll_fd;
	if (!pipe || !fetch(process, pipe, &call)) {
		free(pipe);
		return NULL;
	}
	list(process, pipe, process->id, call.reply.pipe);
	return pipe;
}

/* Two threads may each fetch the same pipe, which costs only a descriptor. */
struct event_pipe *event_pipe_get(struct process *process, uint32_t consumer, uint32_t cq,
				  uint32_t id)
{
	struct event_pipe *pipe;
	struct call call;

	pthread_mutex_lock(&process->peers_lock);
	LIST_FOREACH(pipe, &process->event_pipes, link)
		if (pipe->consumer == consumer && pipe->id == id)
			break;
	if (pipe)
		pipe->references++;
	pthread_mutex_unlock(&process->peers_lock);
	if (pipe || !(pipe = calloc(1, sizeof(*pipe))))
		return pipe;
	call_init(&call, VERBS_GET_EVENT_PIPE, NO_OBJECT, 0);
	call.request.pipe.consumer = consumer;
	call.request.pipe.cq = cq;
	call.request.pipe.id = id;
	fetch(process, pipe, &call);
	list(process, pipe, consumer, id);
	return pipe;
}

struct event_pipe *event_pipe_share(struct process *process, struct event_pipe *const *variable)
{
	struct event_pipe *pipe;

	pthread_mutex_lock(&process->peers_lock);
	pipe = *variable;
	if (pipe)
		pipe->references++;
	pthread_mutex_unlock(&process->peers_lock);
	return pipe;
}

void event_pipe_put(struct process *process, struct event_pipe *pipe)
{
	bool last;

	if (!pipe)
		return;
	pthread_mutex_lock(&process->peers_lock);
	last = !--pipe->references;
	if (last)
		LIST_REMOVE(pipe, link);
	pthread_mutex_unlock(&process->peers_lock);
	if (!last)
		return;
	if (pipe->fd.inode)
		event_fds_release(process);
	private_fd_close(&pipe->fd);
	free(pipe);
}

void event_pipe_replace(struct process *process, struct event_pipe **variable,
			struct event_pipe *pipe)
{
	struct event_pipe *old;

	pthread_mutex_lock(&process->peers_lock);
	old = *variable;
	*variable = pipe;
	pthread_mutex_unlock(&process->peers_lock);
	event_pipe_put(process, old);
}

void event_pipes_close(struct process *parent)
{
	struct event_pipe *pipe;

	LIST_FOREACH(pipe, &parent->event_pipes, link)
		private_fd_close(&pipe->fd);
}
