/* What becomes of unpolled entries when a key, a QP or an SRQ goes away. */
#pragma once

#include "preload/objects/queues.h"

/* cq_await_landing(), with the lock taken for it. */
void cq_land_all(struct cq *cq);
/* With the lock held: removes the entries of a QP, or if `qpn` is 0 those of an SRQ. */
void cq_purge(struct cq *cq, uint32_t qpn, uint32_t srq);
/* After a key has been revoked: no receive that names it gets a byte once this returns. */
void revoke_receives(struct process *process, const struct keys *keys, uint32_t key);
