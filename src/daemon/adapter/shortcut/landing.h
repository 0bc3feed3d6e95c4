/* The daemon's part in landing the shortcut's SENDs; ipc/landing.h has the rules. */
#pragma once

#include "daemon/adapter/shortcut/state.h"

/* Lets senders defer payloads for the process. False while one of its consumers is overtaken. */
bool deferral_open(struct process *process);
/*
 * Lands every payload that waits for the process, and lets no more be deferred. Returns whether
 * posters may reach its memory, which they may not while a consumer is overtaken. No CQ of the
 * process may be locked by the daemon.
 */
bool deferral_close(struct process *process);

/* The CQ's consumer waits for the daemon, so it is copying nothing. Also closes deferral. */
void landing_sync(struct cq *cq);
/* The CQ is going. */
void landing_forget(struct cq *cq);
/* With the CQ's lock held: writes the payload of one of its entries to the receive buffer. */
void landing_write(struct cq *cq, const struct cqe *cqe, const uint8_t *payload);
