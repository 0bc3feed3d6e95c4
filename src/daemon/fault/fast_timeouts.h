/*
 * --fast-timeouts. Timeouts that are certain to run out are all brought forward by the same time,
 * so they run out in the same order, and every retry is really sent. The clock is left alone, since
 * programs must have their usual time for whatever they can still do.
 */
#pragma once

#include "daemon/fault/state.h"

void fast_timeouts_start(struct faults *faults);
void fast_timeouts_stop(struct faults *faults);
/* The hook of struct module. */
void fast_timeouts_before_sleep(struct fabric *fabric);
/* Something has happened that programs may want to act on. */
void fast_timeouts_pause(struct faults *faults);
