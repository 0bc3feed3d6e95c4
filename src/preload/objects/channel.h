/*
 * A completion channel. The daemon's events come on a socket, and posters' through an event pipe.
 * So the program's descriptor is an epoll set of the two. Posters cannot share the socket: its end
 * is what wakes a sleeper when the daemon dies.
 *
 * A *plain* channel has no pipe, and there the program has the socket itself.
 */
#pragma once

#include "preload/objects/cq.h"
#include "preload/objects/event_pipe.h"
#include "preload/objects/event_socket.h"

enum {
	CHANNEL_BUCKETS = 64
};

struct channel {
	struct ibv_comp_channel ibv;
	struct object object;
	int fd; /* the program's */
	struct event_socket socket;
	struct private_fd hidden;	   /* the socket, if that was put in an epoll set */
	struct channel_page *_Atomic page; /* NULL on a plain channel */
	atomic_bool socket_first;	   /* the last event came through the pipe */

	pthread_mutex_t lock; /* guards the rest; is taken after the process's, and before a CQ's */
	struct event_pipe *pipe;
	unsigned int reads_until_pipe;	      /* before the daemon is asked for one */
	LIST_HEAD(, cq) cqs[CHANNEL_BUCKETS]; /* by object id */

	LIST_ENTRY(channel) link; /* in a list of all that have a hidden socket */
};

static inline struct channel *channel_of(struct ibv_comp_channel *channel)
{
	return container_of(channel, struct channel, ibv);
}

/*
 * Sets up a channel whose object the daemon has just made, with the socket and the page's index
 * from the reply. One that was inherited keeps the number and the flags of the program's
 * descriptor.
 */
void channel_open(struct channel *channel, int socket, uint32_t page_index, bool inherited);
void channel_close(struct channel *channel);
/* As event_socket_orphan(). */
int channel_orphan(struct channel *channel);

/* These take a CQ that has no channel too, and then do nothing. */
void channel_add_cq(struct cq *cq);
/*
 * As call_destroy(). The call's counts of completion events are the program's: this takes off those
 * that the daemon does not know of, and adds them again in the reply.
 */
int channel_destroy_cq(struct cq *cq, struct call *call);

/* The next event from the pipe, or NULL. It may first call the daemon to get a pipe. */
struct cq *channel_read_pipe(struct channel *channel, struct channel_page *page);
