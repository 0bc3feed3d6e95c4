/*
 * How a completion event gets to its channel without the daemon.
 *
 * Each firing of a CQ is *claimed* once, by a compare-and-swap on the CQ's `delivered`. The daemon
 * claims any number, and sends them on the channel's socket. A poster claims one by opening a
 * *ticket* for it, and writes a record of that to the channel's *event pipe*. The record is not the
 * event: whoever ends the ticket has that. The consumer does so when it reads the record. The
 * daemon does so when the poster has stalled or could not write, and then sends the event itself.
 *
 * A CQ has one ticket at a time. While that is open, further firings are left to the daemon.
 */
#pragma once

#include "ipc/cq.h"

/*
 * `delivered` holds the ticket, or 0, above 32 bits that have the count of claimed firings as in
 * `notify`, and these.
 */
enum {
	/*
	 * The ticket's poster has yet to wake the consumer. This makes cq_fire() tell the next
	 * poster that something is owed.
	 */
	TICKET_UNFINISHED = 1,
	TICKETS_ENDED = 2, /* the ring is being given up */
};

enum {
	/*
	 * Of a compare-and-swap on `delivered`. One fails only if another party has changed the
	 * word within a few instructions, so the limit is met only by a program that scribbles
	 * there.
	 */
	CLAIM_TRIES = 1000,
};

/* What goes through an event pipe. */
struct ticket_record {
	uint32_t cq; /* its object id */
	uint32_t ticket;
};

static inline uint32_t ticket_in(uint64_t delivered)
{
	return delivered >> 32;
}

static inline uint32_t firings_in(uint64_t notify_or_delivered)
{
	return (uint32_t)notify_or_delivered & ~CQ_ARM_MASK;
}

/* Whether a firing is unclaimed, or a ticket unfinished. */
static inline bool cq_owes_event(const struct cq_shared *shared)
{
	return firings_in(shared->notify) != (uint32_t)shared->delivered;
}

/* Claims the one firing that is due. Returns its ticket, or 0 if this is left to the daemon. */
static inline uint32_t ticket_open(struct cq_shared *shared)
{
	uint64_t delivered = shared->delivered;
	uint32_t fired = firings_in(shared->notify);
	uint32_t ticket = fired | TICKET_UNFINISHED;

	return delivered == (uint32_t)(fired - CQ_FIRED_ONCE) &&
			       atomic_compare_exchange_strong(&shared->delivered, &delivered,
							      (uint64_t)ticket << 32 | ticket)
		       ? ticket
		       : 0;
}

/* Claims every firing that is due, and returns how many. An open ticket stays open. */
static inline uint32_t cq_claim_firings(struct cq_shared *shared)
{
	uint64_t delivered = shared->delivered;

	for (int i = 0; i < CLAIM_TRIES; i++) {
		uint32_t fired = firings_in(shared->notify);
		uint32_t due = (fired - firings_in(delivered)) / CQ_FIRED_ONCE;
		uint64_t claimed = delivered - firings_in(delivered) + fired;

		if (!due || atomic_compare_exchange_strong(&shared->delivered, &delivered, claimed))
			return due;
	}
	return 0;
}

/* Clears `bits` if the ticket is still open, and returns whether it was. */
static inline bool ticket_clear(struct cq_shared *shared, uint32_t ticket, uint64_t bits)
{
	uint64_t delivered = shared->delivered;

	for (int i = 0; i < CLAIM_TRIES && ticket && ticket_in(delivered) == ticket; i++)
		if (atomic_compare_exchange_strong(&shared->delivered, &delivered,
						   delivered & ~bits))
			return true;
	return false;
}

/* The poster has done all that it takes to wake the consumer. */
static inline void ticket_finish(struct cq_shared *shared, uint32_t ticket)
{
	ticket_clear(shared, ticket, TICKET_UNFINISHED);
}

/* True for the one caller that gets the ticket's event. */
static inline bool ticket_end(struct cq_shared *shared, uint32_t ticket)
{
	return ticket_clear(shared, ticket, (uint64_t)UINT32_MAX << 32 | TICKET_UNFINISHED);
}
