/* The shortcut's way into a peer's receive queue and CQ: which way a payload lands. */
#pragma once

#include "preload/datapath/attempt.h"

/* Takes a receive of the peer's and completes it, with the payload unless that has been placed. */
enum post_result shortcut_deliver(struct attempt *attempt);
