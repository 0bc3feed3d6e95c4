/* Whose fault it is that a run does not end, and what each of its processes waits for. */
#pragma once

#include <jansson.h>

#include "cli/explore/tracer.h"

/*
 * Returns a finding, as in trial.h. It has "excused" if all that is left is servers which wait for
 * a client that has gone. NULL if a process ends meanwhile, which shows that the run goes on.
 * `struck` is the host of the run's last fault, or NULL.
 */
json_t *hang_examine(struct tracer *tracer, const char *struck);
/* The member of an array from the daemon whose "pid" this is, or NULL. */
json_t *with_pid(const json_t *list, pid_t pid);
