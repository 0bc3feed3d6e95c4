/* The daemon's part in landing the payloads of SENDs on the shortcut; ipc/landing.h has the rules.
 */
#pragma once

#include "daemon/adapter/queues.h"

/* Lets senders defer payloads for the process. False while one of its consumers is overtaken. */
bool deferral_open(struct adapter_client *client);
/*
 * Lands every payload that waits for the process, and lets no more be deferred. Returns whether
 * posters may reach its memory, which they may not while a consumer is overtaken. No CQ of the
 * process may be locked by the daemon.
 */
bool deferral_close(struct adapter_client *client);

/* The CQ's consumer waits for the daemon, so it is copying nothing. Also closes deferral. */
void landing_sync(struct cq *cq);
/* The CQ is going. */
void landing_forget(struct cq *cq);
/* With the CQ's lock held: writes the payload of one of its entries to the receive buffer. */
void landing_write(struct cq *cq, const struct cqe *cqe, const uint8_t *payload);

/*
 * An overtaken consumer may spoil its receive buffer at any moment, so the daemon keeps the true
 * bytes. The first of these follows each write to a process's memory, and the second each read.
 */
void landing_note_write(struct adapter_client *client, uint64_t address, const void *bytes,
			size_t length);
void landing_correct_read(struct adapter_client *client, uint64_t address, void *bytes,
			  size_t length);
