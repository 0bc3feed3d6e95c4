/*
 * The daemon's side of a channel's event pipe, by which posters wake a consumer themselves:
 * ipc/ticket.h has the protocol. The daemon steps in only where a poster cannot or does not finish.
 */
#pragma once

#include "daemon/adapter/objects/cq.h"

/* Gives a new channel a struct channel_page, if its process may have one and has one left. */
void channel_take_page(struct channel *channel);
void channel_give_back_page(struct channel *channel);

/*
 * Makes the channel a pipe in place of any that it has, and adds that to `epoll_fd`, which this
 * takes over. False if descriptors are short, or `epoll_fd` is no epoll set.
 */
bool event_pipe_open(struct channel *channel, int epoll_fd);
/* Sends the events of all open tickets on the socket. No later write to the pipe is seen. */
void event_pipe_close(struct channel *channel);
/* Closes the oldest. False if there is none. */
bool event_pipes_close_one(struct adapters *adapters);
/* The descriptor of the channel's pipe if that has this id, or -1. */
int event_pipe_fd(const struct channel *channel, uint32_t id);
bool event_pipe_holds_any(const struct channel *channel);

/* The CQ's ticket is unfinished. Sees to it that the consumer gets the event. */
void event_pipe_watch(struct cq *cq);
/* Before the CQ's ring is given up: sends its ticket's event on the socket, and allows no other. */
void event_pipe_end_tickets(struct cq *cq);
