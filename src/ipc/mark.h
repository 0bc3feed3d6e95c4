/*
 * The mark says which host a process belongs to. It is the process's soft RLIMIT_LOCKS, a limit
 * that Linux has ignored since 2.4.25. So every descendant inherits it at no cost, whatever it does
 * to its environment, descriptors, session or user, and anyone can read it in /proc/PID/limits.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
	MARK_FABRIC_BITS = 28,
	MARK_JOB_BITS = 20,
};

struct mark {
	uint32_t fabric;  /* its id; 0 for a process that has no mark */
	uint32_t host;	  /* its number; 0 for a process that is on none */
	bool is_operator; /* it sits on that host, but shares only its parent's fate */
	uint32_t job;	  /* of the innermost run that kills its processes when it ends, or 0 */
};

struct mark mark_decode(uint64_t limit);
/* This process's. */
struct mark mark_get(void);
/* A zeroed mark removes it. Returns 0, or a negative errno if the hard limit is in the way. */
int mark_set(struct mark mark);

/*
 * Lets the warden trace this process under Yama, given the value of ENV_PTRACER. The permission
 * lasts through exec, but a forked child must give it again.
 */
void mark_admit_warden(const char *ptracer);
