/*
 * The socket that carries a context's async events, or a channel's completion events. The daemon
 * keeps the program's end too, to take back the events of an object that is destroyed.
 */
#pragma once

#include "daemon/core/loop.h"
#include "ipc/channel_page.h"
#include "ipc/verbs.h"

/* The events of one object on one socket. */
struct event_source {
	uint32_t sent; /* those still waiting for room in the socket included */
};

/* NULL if descriptors have run out. */
struct event_socket *event_socket_new(struct loop *loop);
void event_socket_free(struct event_socket *socket);
int event_socket_program_end(const struct event_socket *socket);
/* From now on, keeps the page's account of what the socket holds. */
void event_socket_set_page(struct event_socket *socket, struct channel_page *page);
/* Between these, a reader that finds no event knows that one may be on its way. They do not nest.
 */
void event_socket_begin_move(struct event_socket *socket);
void event_socket_end_move(struct event_socket *socket);

/* Never blocks: what the socket has no room for waits here. `source` may be NULL. */
void event_socket_send(struct event_socket *socket, struct event_source *source,
		       struct event_record record, uint32_t count);
/* Whether such an event has yet to be read. */
bool event_socket_holds(struct event_socket *socket, struct event_record record);
/* Takes back an object's unread events, and returns how many the program has read. */
uint32_t event_socket_withdraw(struct event_socket *socket, struct event_source *source,
			       uint64_t cookie, uint32_t acknowledged);
