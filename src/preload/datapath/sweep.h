/* What becomes of unpolled entries when a key, a QP or an SRQ goes away. */
#pragma once

#include "preload/objects/queues.h"

/* cq_await_landing(), with the lock taken for it. */
void cq_land_all(struct cq *cq);
/* With the lock held: removes the entries of a QP, or if `qpn` is 0 those of an SRQ. */
void cq_purge(struct cq *cq, uint32_t qpn, uint32_t srq);
/* For a new region, before the program has its key. Returns its number among those of the slot. */
uint32_t forget_key_user(const struct keys *keys, uint32_t key);
/* After that region's key has been revoked: no receive that names it gets a byte from now on. */
void revoke_receives(struct process *process, const struct keys *keys, uint32_t key,
		     uint32_t region);
