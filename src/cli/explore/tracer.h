/*
 * Following every process under CMD with ptrace. That shows each death wherever it happens, with
 * the stack still there, and the kernel kills them all if this process dies.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "cli/explore/fair_clock.h"

struct thread {
	pid_t id;
	bool stopped; /* as by SIGSTOP, which is how a crashed host holds it */
	bool faulted; /* it has run a handler of its own for SIGSEGV or the like */
	long call;    /* the system call that it was last seen in, or -1 */
	struct thread_times times;
};

struct tracer {
	/* The thread stands still, and a signal is about to end its process. */
	void (*dying)(struct tracer *tracer, const struct thread *thread, int signal);

	GHashTable *threads; /* by id */
	uint64_t events;     /* grows whenever a thread has needed the tracer */
	pid_t root;	     /* CMD itself; 0 once it has ended */
	int status;	     /* then, as from waitpid() */
	bool has_failed;     /* some process has ended with another status than 0 */
	struct fair_clock clock;
};

/* Forks. It returns 0 in the child, once that is traced. Fails if it cannot be. */
pid_t tracer_fork(struct tracer *tracer);
/* Lets each thread that waits for the tracer go on. SIGCHLD says when there may be one. */
void tracer_serve(struct tracer *tracer);
/* Calls `look` while the thread stands still; not if it has gone, or does not stop in a second. */
void tracer_visit(struct tracer *tracer, pid_t thread, void (*look)(pid_t thread, void *context),
		  void *context);
/* Lets the clock read each thread. */
void tracer_read_times(struct tracer *tracer);
/* The pids of the processes, as an array of int, oldest first. */
GArray *tracer_processes(const struct tracer *tracer);
/* Returns when all are dead. */
void tracer_kill_all(struct tracer *tracer);

/* Whether a thread that stood still for the tracer does so yet. Only SIGKILL ends that unasked. */
bool tracer_holds(const struct thread *thread);

static inline struct thread *tracer_find(const struct tracer *tracer, pid_t id)
{
	return g_hash_table_lookup(tracer->threads, GINT_TO_POINTER(id));
}
