/* Completion events, for programs that test how they come. */
#pragma once

#include <unistd.h>

#include "rig.h"

/* Waits for something that another thread or process brings about. */
#define AWAIT(condition)                                                                           \
	for (uint64_t start_ = now_ns(); !(condition); usleep(50))                                 \
	assert_true(now_ns() - start_ < 50 * UINT64_C(1000000000))

/* Sends a message of no bytes, which needs nothing of the daemon, and awaits its completion. */
void send_nothing(const struct end *from);
/* Arms b's receive CQ, sends to it and polls that, which leaves an event to be read. */
void raise_event(const struct pair *pair);
/* Reads and acknowledges the next event on the end's channel, which must be for that CQ. */
void take_event(const struct end *end, struct ibv_cq *cq);
/* Passes enough events for b's channel to get an event pipe, and for a to find it. */
void warm_channel(const struct pair *pair);
