/* Ending the copies that posters make through an alias or by pid: see ipc/permit.h. */
#pragma once

#include "daemon/adapter/objects/process.h"

/* The pid by which `poster` may reach `target` in those ways, or 0 if it may not. */
pid_t permits_pid_for(struct process *target, struct process *poster);

/*
 * Voids the permits that `poster` holds for `target`. Once this returns, none of those copies goes
 * on, unless it is a *straggler*: a call by pid whose thread has been kept from a CPU.
 */
void permits_void(struct process *target, struct process *poster);
/* Whether a straggler may still write to the process's memory. */
bool process_has_stragglers(struct process *process);
void process_forget_stragglers(struct process *process);
