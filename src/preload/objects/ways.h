/* The owner's side of the ways into its memory: it closes one before that would do harm. */
#pragma once

#include "preload/objects/process.h"

/* To be called when the process registers a region, before which no peer can reach it. */
void ways_watch(struct process *process);
