/* A context is an open device. Channels and PDs have little more to them than that. */
#pragma once

#include "daemon/adapter/objects/object.h"

struct context {
	struct object object;
	struct event_socket *events;
	bool failed;
	GQueue objects[OBJECT_CONTEXT];
};

struct channel {
	struct object object;
	struct event_socket *events;
	struct channel_page *page; /* NULL if it can have no event pipe; then the index is 0 */
	uint32_t page_index;
	struct event_pipe *pipe;
};

struct pd {
	struct object object;
	uint32_t number; /* a parent domain has that of its PD */
};
