/* Making a run's program, and all that it starts, belong to the run's host. */
#pragma once

#include "cli/membership.h"

/* Chooses the program's mark, and sees to it that a warden can reach the program. */
void belonging_prepare(struct membership *membership, bool host_was_given);

/*
 * For the child that is about to become the program. It waits while the host is crashed. False if
 * the program may not start; the user has then been told why.
 */
bool belonging_enter(const struct membership *membership);

/* The host of any process of the selected fabric; zeroed if it is on none. */
struct host_identity belonging_host_of(pid_t pid);

/* Whether the program stands still because its host has crashed or is losing power. */
bool belonging_is_halted(const struct membership *membership, pid_t program);

/* Between these two the run is a job: when it ends, even by SIGKILL, its processes are killed. */
void membership_begin_job(struct membership *membership);
/* Returns once they are dead. Does nothing for a run that is no job. */
void membership_end_job(struct membership *membership);
