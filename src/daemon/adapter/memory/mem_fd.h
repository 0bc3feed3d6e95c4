/*
 * A mem_fd is an open /proc/PID/mem, by which a poster reads and writes its peer's memory. There is
 * one for each ordered pair of processes, opened by the target. The daemon keeps the same open
 * file, and moves its position to revoke an access.
 *
 * A poster that has none leaves the work to the engine, so they give way to programs when
 * descriptors are short.
 */
#pragma once

#include "daemon/adapter/objects/process.h"

/* Whether `poster` should be given one on the memory of `target`. */
bool mem_fd_wanted(struct process *target, struct process *poster);
/* Takes over the descriptor. */
void mem_fd_add(struct process *target, struct process *poster, int fd);
/* The descriptor for the poster, which stays ours; or -1. */
int mem_fd_fetch(struct process *target, struct process *poster);
/*
 * Moves the file position to MEM_FD_POISON. That waits out a copy in progress, and fails the next
 * unless the poster seeks again. It also voids the poster's permits, so it ends a copy by any way.
 * With a NULL `poster`, it does so for every mem_fd on the target.
 */
void mem_fd_poison(struct process *target, struct process *poster);
/* Has the target's posters unmap the aliases whose keys have gone. */
void mem_fds_tell_of_stale_alias(struct process *target);
/* Closes those on the process's memory, and those that it was given. */
void mem_fds_close(struct process *process);

/*
 * Closes the one that is least needed, and returns false if there is none. Only the daemon's copy
 * can revoke an access, so if a poster has fetched it, `stop_posters` is called first, and each
 * later look at a gate must tell that poster of mem_fd_is_withdrawn().
 */
bool mem_fd_withdraw_one(struct adapters *adapters,
			 void (*stop_posters)(struct adapters *adapters));
bool mem_fd_is_withdrawn(const struct process *target, const struct process *poster);
