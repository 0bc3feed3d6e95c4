/* The faults that fail calls, and the triggers that count them. */
#pragma once

#include "daemon/fault/state.h"

/* The hooks of struct module. */
int faults_fail_call(const struct client *client, const struct device *device, const char *verb);
bool faults_watch_fast_calls(const struct host *host);

/* The call that makes a fault due does not return until this. */
void calls_let_return(struct faults *faults);
