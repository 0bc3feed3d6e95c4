/*
 * Whether anything can still happen in a run. A run is *still* if each of its threads sleeps with
 * no time limit, no process has a timer, and the daemon has nothing to do. Then nothing inside the
 * run will ever wake it, and there is no need to wait for a timeout.
 */
#pragma once

#include "cli/explore/tracer.h"

struct stillness {
	uint64_t turns; /* that the threads had been given at the last look; 0 if one might wake */
	gint64 since;	/* when the run was first seen still, or 0 */
};

/* Takes one more look. It takes two to find a run still. */
bool stillness_look(struct stillness *stillness, const struct tracer *tracer);

/* Whether the process is a `weft wait`. That does not count as a process that may wake. */
bool process_is_weft_wait(pid_t pid);
/* Whether the thread sleeps with no time limit. If so, its `call` is up to date. */
bool thread_is_asleep(const struct tracer *tracer, pid_t thread);
/* The thread whose end this one sleeps for, or 0. */
pid_t thread_joined_by(const struct tracer *tracer, pid_t thread);

/* What a process does with TCP. */
struct tcp_role {
	bool listens;
	bool accepted;	/* it holds a connection to a port that the kernel did not choose */
	bool has_timer; /* the kernel has something to send or to probe on a connection */
};

struct tcp_role process_tcp_role(pid_t pid);
