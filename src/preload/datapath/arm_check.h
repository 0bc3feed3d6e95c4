/*
 * --check: a thread that arms a CQ must poll it once more before it sleeps, since a completion that
 * came just before the arming need raise no event. These are called only in a checked process.
 */
#pragma once

#include "preload/objects/channel.h"
#include "preload/objects/cq.h"

void arm_check_found_empty(struct cq *cq);
/* Just before the CQ is armed. */
void arm_check_arming(struct cq *cq, bool solicited_only, uintptr_t site);
/* The thread is about to read the channel. */
void arm_check_reading(const struct channel *channel);
/* It has read an event of the CQ, and may have slept in poll() or epoll_wait() for that. */
void arm_check_woken(struct cq *cq);
