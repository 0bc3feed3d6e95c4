/*
 * The way into a peer's memory by process_vm_writev() and process_vm_readv(). These copy once where
 * a mem_fd copies twice, take many places in one call, and respect the pages' protection. The
 * kernel may refuse them, and then they are not tried again for that peer.
 *
 * A write that is under way can be awaited, but not stopped. So this way serves only WRITEs to
 * regions, whose end is a verb with a reply that can wait. A window and a receive buffer are given
 * back by a completion, and an atomic's lock is taken at once.
 */
#pragma once

#include "preload/datapath/transfer.h"

static inline bool reaches_by_pid(const struct peer *peer)
{
	return peer->pid && !atomic_load_explicit(&peer->refuses_pid, memory_order_relaxed);
}

/* Returns whether the transfer is done. */
bool copy_by_pid(struct transfer *transfer, bool reads);
/*
 * Performs up to PERMIT_PARTS transfers to one destination with one call, in order. Each has one
 * buffer, and together they have at most MAX_COPY bytes. Returns how many are done.
 */
unsigned int copy_run_by_pid(const struct transfer *transfers, unsigned int count, bool reads);
