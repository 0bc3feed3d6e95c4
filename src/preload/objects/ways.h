/* The owner's side of the ways into its memory: it closes one before that would do harm. */
#pragma once

#include "preload/objects/process.h"

/* To be called when the process registers a region, before which no peer can reach it. */
void ways_watch(struct process *process);
/* After a key has been cleared or a way closed: returns once no visitor can still act on it. */
void ways_stop_visitors(struct process *process);
