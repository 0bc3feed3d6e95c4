/*
 * This process's descriptor for a channel's event pipe (ipc/ticket.h), its own or a peer's. All who
 * use one pipe share it, and it keeps its meaning for as long as any has a reference.
 */
#pragma once

#include "preload/objects/process.h"

struct event_pipe {
	uint32_t consumer; /* the daemon's id for the channel's process */
	uint32_t id;
	struct private_fd fd; /* none if it could not be had, so that it is not asked for again */
	unsigned int references;
	LIST_ENTRY(event_pipe) link;
};

/*
 * The program's own descriptors come first, so those that only speed up events are counted. Returns
 * whether there may be one more.
 */
bool event_fds_reserve(struct process *process);
void event_fds_release(struct process *process);

/*
 * These return a pipe with a reference, or NULL. The first two call the daemon. A peer's pipe is
 * named by a CQ of its channel.
 */
struct event_pipe *event_pipe_make(const struct object *channel, int epoll_fd);
struct event_pipe *event_pipe_get(struct process *process, uint32_t consumer, uint32_t cq,
				  uint32_t id);
/* The one in a variable that another thread may be changing with event_pipe_replace(). */
struct event_pipe *event_pipe_share(struct process *process, struct event_pipe *const *variable);

/* Takes NULL. */
void event_pipe_put(struct process *process, struct event_pipe *pipe);
/* Puts the pipe in `variable`, and gives that the caller's reference on `pipe`, or NULL. */
void event_pipe_replace(struct process *process, struct event_pipe **variable,
			struct event_pipe *pipe);
/* In a child that has just been forked, so with no lock. */
void event_pipes_close(struct process *parent);
