/*
 * The event for entries that were in a CQ when it was armed. It is raised if they are still there
 * once the program has had time to poll them; arm() in the library says why it waits for that.
 */
#pragma once

#include "daemon/adapter/shortcut/state.h"

/* The process has listed a CQ in its page's `armed_cqs`. */
void arming_watch(struct process *process);
