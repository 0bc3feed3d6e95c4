/* Completion channels. */
#pragma once

#include "preload/objects/channel.h"

/* As context_ready(). */
struct process *channel_ready(struct channel *channel);
