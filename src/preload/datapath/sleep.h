/* Waiting for a channel's next event, inside ibv_get_cq_event(). */
#pragma once

#include "preload/objects/channel.h"

/* As event_socket_read(), for whichever way the event comes. A cancellation point. */
int channel_read(struct channel *channel, struct event_record *record);
