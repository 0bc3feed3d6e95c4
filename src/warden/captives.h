/*
 * The captives are the processes of one host or job that the warden has stopped.
 *
 * It stops them as a debugger does, by ptrace, since no SIGCONT undoes that, and the kernel kills
 * them if the warden dies. Where ptrace is refused it uses SIGSTOP.
 */
#pragma once

#include "proc/resident.h"

struct captive {
	struct resident resident;
	int pidfd;
	bool signalled; /* it needs SIGCONT to go on */
};

/* Zeroed, it has none. */
struct captives {
	GQueue all;	     /* of struct captive, parents first */
	GHashTable *threads; /* the ids of those that have been told to stop */
};

/*
 * Stops every process that the order is about, those that are forked meanwhile included. Captives
 * that it spares are let go. What cannot be stopped is added to `warnings`.
 */
void captives_take(struct captives *captives, const struct order *order, GPtrArray *warnings);
/* After each of these there are none. */
void captives_release(struct captives *captives);
void captives_kill(struct captives *captives);

/* NULL if the process is no captive. */
struct captive *captives_find(const struct captives *captives, pid_t pid);

/*
 * For SIGCHLD. Passes the deaths of traced processes on to their parents. `is_held` says whether a
 * thread that has stopped is still to be kept so.
 */
void captives_reap(bool (*is_held)(void *context, pid_t thread), void *context);
bool captives_hold_thread(const struct captives *captives, pid_t thread);
