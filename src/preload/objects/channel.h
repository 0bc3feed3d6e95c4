/* A completion channel. */
#pragma once

#include "preload/objects/event_socket.h"

struct channel {
	struct ibv_comp_channel ibv;
	struct object object;
	struct event_socket socket;
};

static inline struct channel *channel_of(struct ibv_comp_channel *channel)
{
	return container_of(channel, struct channel, ibv);
}
