/*
 * The daemon's side of a CQ's lock: taking it from a poster that does not let go, and the void
 * slots that this leaves. ipc/cq.h has the protocol. An SRQ's lock is taken by way of a CQ's.
 */
#pragma once

#include "daemon/adapter/shortcut/poster.h"

/* Takes the lock, from a poster if need be. Calls do not nest. */
void cq_lock(struct cq *cq);
/* Also sends the completion events that are due. */
void cq_unlock(struct cq *cq);
/* Ends the push that this poster has under way, if it has one. */
void cq_end_push(struct cq *cq, const struct poster *poster);
/*
 * These go round cq_lock() and cq_unlock() for the taking of a receive. They do nothing but for an
 * SRQ that feeds several CQs (ipc/rq.h), and take NULL. No CQ of its process may be locked before.
 */
void srq_lock(struct srq *srq);
void srq_unlock(struct srq *srq);
/* With the lock held: whether a poster that lost the slot may still write to it. */
bool cq_slot_is_void(const struct cq *cq, uint32_t position);
/* The ring is going: it and the byte ring are kept for whoever may still write to them. */
void cq_abandon_ring(struct cq *cq);
