/*
 * A completion queue in shared memory: a ring of slots, and once it is needed a byte ring for SEND
 * payloads that are too long for a slot. ipc/landing.h says how those reach the receive buffer.
 *
 * The *consumer* is the process that owns the CQ and polls it. A *poster* is a QP, in any process,
 * while it performs a request by the shortcut. Posters and the daemon add entries, or *push*, under
 * the lock in `tail`. That lock also guards the receive queues that complete here.
 *
 * A poster can be stopped or killed while it holds the lock, so the daemon takes the lock from a
 * holder that does not let go. Both then try a compare-and-swap on the word of the holder's slot:
 *
 * - If the holder wins, it has *committed*, and the daemon finishes the push for it.
 * - If the daemon wins, the slot is *void* and nothing was pushed. The holder does not know that
 *   yet, and may still write to the slot and the byte ring. Both stay out of use until it has left
 *   its call.
 *
 * A poster lets go with a plain store to `released`, which costs less than a compare-and-swap on
 * `tail`. If it has lost the lock by then, the store can only make a later holder seem not to have
 * let go, and the daemon takes the lock from that one too.
 *
 * Every index read from here is masked before use: any process that maps the ring can write it. An
 * atomic access that names no order, here and in the other shared structs, is sequentially
 * consistent.
 */
#pragma once

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/inline.h"
#include "ipc/shm_ref.h"

enum {
	CQ_POSITION_MASK = (1 << 24) - 1,
	CQ_SLOT_PAYLOAD = 24,
	CQ_LINE = 64,  /* of the cache */
	CQ_UNIT = 256, /* cursors count the byte ring in these */
	CQ_UNITS = 1 << 16,
	CQ_BYTE_RING_SIZE = CQ_UNITS * CQ_UNIT,
	CQ_MAX_PAYLOAD = CQ_BYTE_RING_SIZE / 4,
	CQ_MAX_VOID = 64,
	/* Posters have the ids from 1 up to this one, which is the daemon's. */
	POSTER_DAEMON = (1 << 22) - 1,
};

/* A slot's word is a position above one of these. */
enum slot_kind {
	SLOT_EMPTY,
	SLOT_FULL,
	SLOT_VOID,   /* lost by a poster that may still write to it */
	SLOT_SKIP,   /* holds nothing, and is safe to use on the next lap */
	SLOT_STAGED, /* committed, but hidden from the consumer until its payload has landed */
	SLOT_KINDS = 8,
};

enum cqe_flag {
	CQE_RECEIVE = 1 << 0,
	CQE_SOLICITED = 1 << 1,
	CQE_IN_SLOT = 1 << 2, /* the payload has yet to be copied from there */
	CQE_IN_RING = 1 << 3,
	CQE_NO_GRH = 1 << 4, /* the payload belongs GRH_SIZE bytes into the buffer */
	CQE_DEFERRED = CQE_IN_SLOT | CQE_IN_RING,
};

struct cqe {
	uint32_t queue;	  /* the object id of the QP or SRQ that held the request */
	uint32_t ordinal; /* of the request in that queue */
	uint32_t qpn;
	uint32_t byte_len;
	uint32_t imm;
	uint32_t source; /* SL above the source QP's 24 bits */
	uint16_t wqe;	 /* a receive's slot in its queue */
	uint16_t cursor; /* the end of the byte ring's payloads, this entry's included */
	uint16_t slid;
	uint8_t path_bits;
	uint8_t opcode;
	uint8_t status;
	uint8_t vendor_err;
	uint8_t wc_flags;
	uint8_t flags;
	union __attribute__((packed)) {
		uint8_t payload[CQ_SLOT_PAYLOAD];
		struct __attribute__((packed)) {
			uint64_t wr_id; /* of a send */
			uint64_t timestamp;
		};
	};
};

struct cq_slot {
	_Alignas(64) _Atomic uint32_t word;
	struct cqe cqe;
};
static_assert(sizeof(struct cq_slot) == 64, "a slot is one cache line");

enum cq_arm {
	CQ_ARM_SOLICITED = 1,
	CQ_ARM_ANY = 2,
	CQ_ARM_MASK = 3,
	CQ_FIRED_ONCE = 4,
};

/* Processors fetch cache lines in pairs, so words with different writers lie 128 bytes apart. */
struct cq_shared {
	/*
	 * From the top bit: holder (22 bits), CQ_LOCKED, CQ_DEGRADED, cursor (16), position (24).
	 * To be read through cq_resolve().
	 */
	_Alignas(128) _Atomic uint64_t tail;
	_Atomic uint64_t released;	     /* the tail as the last poster to push left it */
	_Alignas(128) _Atomic uint64_t head; /* the consumer's cursor and position, as in `tail` */
	_Alignas(128) _Atomic uint32_t notify; /* a count of events, above enum cq_arm */
	_Atomic uint32_t armed_at;	       /* the consumer's position when it armed the CQ */
	_Atomic uint64_t delivered; /* how many of those have been claimed: see ipc/ticket.h */
	uint32_t id;		    /* the CQ's object id, for posters, as is the next */
	uint32_t channel_page;	    /* an index in its process's page; 0 if there is none */
	_Alignas(128) _Atomic uint32_t copier; /* the consumer's; see ipc/landing.h */
	_Atomic uint32_t daemon_lands;	       /* the daemon's, as is the rest of the line */
	struct shm_ref byte_ring;	       /* in segment 0 until there is one */
	_Alignas(128) struct cq_slot slots[];
};

#define CQ_DEGRADED (UINT64_C(1) << 40) /* some slot is void */
#define CQ_LOCKED (UINT64_C(1) << 41)

/* One process's view of a ring. */
struct cq_ring {
	struct cq_shared *shared;
	uint8_t *bytes; /* the byte ring; NULL until it has been mapped here */
	uint32_t mask;
	uint32_t capacity;
};

static inline uint32_t cq_position(uint64_t word)
{
	return word & CQ_POSITION_MASK;
}

static inline uint16_t cq_cursor(uint64_t word)
{
	return word >> 24;
}

static inline uint32_t cq_holder(uint64_t tail)
{
	return tail >> 42;
}

static inline uint64_t cq_word(uint32_t position, uint16_t cursor)
{
	return (uint64_t)cursor << 24 | cq_position(position);
}

static inline uint64_t cq_locked_by(uint64_t tail, uint64_t poster)
{
	return (tail & (CQ_LOCKED - 1)) | CQ_LOCKED | poster << 42;
}

static inline uint32_t cq_distance(uint64_t head, uint64_t tail)
{
	return cq_position(tail - head);
}

/*
 * The true tail, given what was just read from `tail`: a lock whose holder has stored the next
 * position in `released` is free. The acquire pairs with the release in cq_finish(), so the next
 * holder sees all that the last one wrote.
 */
ALWAYS_INLINE uint64_t cq_resolve(const struct cq_shared *shared, uint64_t tail)
{
	uint64_t released = atomic_load_explicit(&shared->released, memory_order_acquire);
	bool let_go = cq_holder(released) == cq_holder(tail) && cq_distance(tail, released) == 1;

	return (tail & CQ_LOCKED) && let_go ? released : tail;
}

/* The true tail, which this stores in `tail` itself, where no late release can take it back. */
static inline uint64_t cq_fix_tail(struct cq_shared *shared)
{
	uint64_t seen = shared->tail;
	uint64_t tail = cq_resolve(shared, seen);

	/* Whoever has changed `tail` meanwhile has gone on from the same place. */
	if (tail != seen)
		atomic_compare_exchange_strong(&shared->tail, &seen, tail);
	return tail;
}

static inline uint32_t slot_word(uint32_t position, enum slot_kind kind)
{
	return cq_position(position) * SLOT_KINDS + kind;
}

static inline uint32_t slot_position(uint32_t word)
{
	return word / SLOT_KINDS;
}

static inline bool slot_is_void(uint32_t word)
{
	return word % SLOT_KINDS == SLOT_VOID;
}

static inline struct cq_slot *cq_slot(const struct cq_ring *ring, uint32_t position)
{
	return &ring->shared->slots[position & ring->mask];
}

/* The entry at a position, or NULL if that holds none. */
static inline struct cqe *cq_entry(const struct cq_ring *ring, uint32_t position)
{
	struct cq_slot *slot = cq_slot(ring, position);

	return slot->word == slot_word(position, SLOT_FULL) ? &slot->cqe : NULL;
}

/* The daemon may clear CQE_DEFERRED in an entry that the consumer is reading. */
ALWAYS_INLINE uint8_t cqe_flags(const struct cqe *cqe)
{
	return __atomic_load_n(&cqe->flags, __ATOMIC_RELAXED);
}

/*
 * Whether the payload has yet to land. If not, the buffer is the program's: the acquire pairs with
 * the release by which the daemon clears the flag.
 */
ALWAYS_INLINE bool cqe_is_deferred(const struct cqe *cqe)
{
	return __atomic_load_n(&cqe->flags, __ATOMIC_ACQUIRE) & CQE_DEFERRED;
}

/* Whether an entry wakes a CQ that is armed for solicited completions only. */
static inline bool cqe_is_solicited(const struct cqe *cqe)
{
	return (cqe_flags(cqe) & CQE_SOLICITED) || cqe->status;
}

/*
 * What a consumer finds at a position: SLOT_EMPTY unless it may go past it. The load orders the
 * reads of the entry after it, and pairs with cq_commit(), cq_unstage() or the daemon's store.
 */
static inline enum slot_kind cq_kind_at(const struct cq_ring *ring, uint32_t position)
{
	uint32_t word = atomic_load(&cq_slot(ring, position)->word);
	enum slot_kind kind = word % SLOT_KINDS;

	return slot_position(word) == cq_position(position) && kind < SLOT_STAGED ? kind
										  : SLOT_EMPTY;
}

/* Whether there is an entry to poll from a position on; if asked, one that is solicited. */
static inline bool cq_holds_entry(const struct cq_ring *ring, uint32_t position,
				  bool solicited_only)
{
	enum slot_kind kind;

	for (uint32_t i = 0; i <= ring->mask && (kind = cq_kind_at(ring, position + i)); i++)
		if (kind == SLOT_FULL &&
		    (!solicited_only || cqe_is_solicited(&cq_slot(ring, position + i)->cqe)))
			return true;
	return false;
}

static inline uint32_t cq_units(uint32_t length)
{
	return (length + CQ_UNIT - 1) / CQ_UNIT;
}

/* The payload of `length` bytes that ends at `cursor`, or NULL if there can be none. */
static inline uint8_t *cq_payload(const struct cq_ring *ring, uint16_t cursor, uint32_t length)
{
	if (!ring->bytes || length > CQ_MAX_PAYLOAD || cq_units(length) > cursor)
		return NULL;
	return ring->bytes + (size_t)(cursor - cq_units(length)) * CQ_UNIT;
}

/*
 * The cursor after a payload is added, or 0 if it does not fit. Equal cursors mean an empty
 * ring. It wraps early where it can, and only the longest payloads go beyond its first quarter, so
 * that small messages keep to few pages.
 */
static inline uint16_t cq_reserve(uint16_t head, uint16_t tail, uint32_t length)
{
	uint32_t units = cq_units(length);
	uint32_t end = 4 * units > CQ_UNITS / 4 ? 4 * units : CQ_UNITS / 4;
	bool far = tail >= (128 << 10) / CQ_UNIT && tail >= 3 * units;

	if (tail < head)
		return tail + units < head ? tail + units : 0;
	if ((far || tail + units >= end) && units < head)
		return units;
	return tail + units < end ? tail + units : 0;
}

/*
 * Whether the push that locked the tail as `locked` may fire the CQ, which is armed. A firing that
 * comes late would bring nothing to poll, and some programs fail on that. So it may not if the
 * entry was polled before the arming, or if the daemon has taken the lock and fires for it.
 */
static inline bool cq_push_may_fire(const struct cq_shared *shared, uint64_t locked)
{
	uint32_t next = cq_position(locked + 1);

	return (cq_holder(locked) == POSTER_DAEMON || shared->tail == locked) &&
	       (shared->armed_at != next || cq_position(shared->head) != next);
}

/*
 * To be called after a commit: if the CQ is armed for the entry, disarms it and counts an event.
 * Returns whether the consumer is owed an event, for this push or for one whose poster has stalled.
 *
 * The commit orders the entry before this load of `notify`. It pairs with the read-modify-write in
 * the library's arm(), which orders the arming before the consumer's look at the slots. So either
 * the consumer sees the entry, or this sees the CQ armed.
 *
 * `locked` is the tail as it was locked for the push; or 0 to fire whatever has been polled.
 */
ALWAYS_INLINE bool cq_fire(struct cq_shared *shared, bool solicited, uint64_t locked)
{
	uint32_t notify = atomic_load(&shared->notify);
	uint32_t wakes = solicited ? CQ_ARM_MASK : CQ_ARM_ANY;

	while ((notify & wakes) && (!locked || cq_push_may_fire(shared, locked)))
		if (atomic_compare_exchange_weak(&shared->notify, &notify,
						 (notify & ~CQ_ARM_MASK) + CQ_FIRED_ONCE))
			return true;
	return (notify & ~CQ_ARM_MASK) != (uint32_t)atomic_load(&shared->delivered);
}

/* Fires the CQ if it is armed in any way, for no one push. */
static inline bool cq_fire_anyway(struct cq_shared *shared)
{
	return cq_fire(shared, true, 0);
}

/* The capacity that a CQ gets when `entries` are asked for: rounded up, as adapters do. */
uint32_t cq_capacity(uint32_t entries);
size_t cq_size(uint32_t capacity);
struct cq_ring cq_view(void *memory, uint32_t capacity);
