/* The engine's access to programs' memory. A failure is remembered in the QP. */
#pragma once

#include "daemon/adapter/queues.h"

/* memory.c */

int memory_check(struct transport *transport, const struct memory_ref *ref);
int memory_read(struct transport *transport, const struct memory_ref *ref, void *to);
/*
 * Whether the bytes are among those last read. Queued packets and the stage point to these rather
 * than copy them, since the next memory_read() first has both let go.
 */
bool memory_lends(const void *bytes);
int memory_write(struct transport *transport, const struct memory_ref *ref, const void *from);
int memory_atomic(struct transport *transport, const struct memory_ref *ref,
		  const uint64_t *compare, uint64_t swap_add, uint64_t *original);
/* The engine has settled: lands what is staged, and forgets what it knew of mappings. */
void memory_settle(void);
/* A copy through the process's handle has failed. Returns -EFAULT. */
int memory_fault(struct qp *qp, struct adapter_client *owner);

/*
 * stage.c: adjacent packets are written with one call. Nothing stays staged once the engine has
 * settled, so no key is revoked between the check and the copy.
 */

void stage_add(struct qp *qp, uint64_t address, const void *from, uint32_t length, bool relaxed);
void stage_land(void);
int stage_flush(struct transport *transport, bool ends_write);
void stage_forget(struct qp *qp);

/* placement.c: --ordering weak. Without it nothing is ever held back, and these cost nothing. */

struct placed {
	const struct client *client;
	uint64_t address;
	const uint8_t *bytes;
	uint32_t length;
	bool relaxed; /* the region has IBV_ACCESS_RELAXED_ORDERING */
};

/* Writes out of order. If the bytes end a WRITE, some are held back. 0 or a negative errno. */
int placement_write(struct qp *qp, const struct placed *placed, bool ends_write);
/* Whether this is an ACK that has to wait for bytes held back. It is then sent when they land. */
bool placement_delays(struct qp *qp, const struct packet *packet);
/* Lands what is held back, for one QP or for all. */
void placement_finish(struct qp *qp);
void placement_finish_all(void);
