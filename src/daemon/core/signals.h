/*
 * Sending signals to a program's process.
 *
 * A pidfd reaches only the daemon's PID namespace and those below it, and only while the daemon
 * lives. So each process also hands over a pair of sockets, having made itself the owner of both
 * (F_SETOWN). With O_ASYNC set on one of them, the kernel signals the owner, wherever it is, when
 * that socket gets data or its other end is closed. F_SETSIG says which signal.
 */
#pragma once

#include <sys/types.h>

#include "ipc/message.h"

struct signal_target {
	int pidfd;	/* -1 if the process is in a PID namespace that the daemon cannot see */
	pid_t pid;	/* valid if the pidfd is */
	int own_end;	/* the socket that only the daemon has open */
	int shared_end; /* the one that the process keeps open too */
	bool is_init;	/* process 1 of its namespace, which the sockets cannot stop or kill */
};

/* Takes the sockets out of a MSG_ATTACH. The pidfd is left to the caller, as -1. */
void signal_target_init(struct signal_target *target, struct message *attach);
void signal_target_close(struct signal_target *target);
/* Moves it to the heap, and leaves one that reaches nothing. */
struct signal_target *signal_target_move(struct signal_target *target);

/* Whether the three calls below have any effect on the process. */
bool signal_target_reachable(const struct signal_target *target);

/*
 * Should the daemon die before it continues the process, the kernel kills the process. One that
 * is_init cannot be killed so, and is continued instead.
 */
void signal_target_stop(const struct signal_target *target);
void signal_target_continue(const struct signal_target *target);
void signal_target_kill(const struct signal_target *target);
