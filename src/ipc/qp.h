/*
 * A QP in shared memory: its state, its gates, the send queue that feeds the engine, and its own
 * receive queue if it has one.
 */
#pragma once

#include "base/inline.h"
#include "ipc/rq.h"

enum {
	MAX_GATES = 1 << 14,
	GATE_LOG_SIZE = 256,
};

struct tally {
	_Atomic uint64_t psns;
	_Atomic uint64_t messages;
	_Atomic uint64_t bytes;
};

/*
 * A *gate* is the daemon's permission for a QP to use the shortcut to one destination. Each opening
 * has a new generation, so a poster that finds the number unchanged knows that the gate has been
 * open ever since.
 *
 * Posters never touch PSNs: they count what they carried in a *tally*, and the daemon adds the same
 * difference to both QPs before the engine needs it.
 */
struct gate_shared {
	_Alignas(64) _Atomic uint32_t generation; /* odd while open; the daemon writes it */
	struct tally pushed;			  /* SEND and WRITE */
	struct tally pulled;			  /* READ and atomics */
};

/*
 * The latest post that found the send queue full. It is full still while the library's count of
 * retired requests is the same. This serves only explanations, and is in no order with anything.
 */
struct full_note {
	_Atomic uint64_t site;	  /* 0 if there has been none */
	_Atomic uint64_t counter; /* the address of that count */
	_Atomic uint32_t retired; /* its value then */
};

/*
 * The gates of a QP whose requests name their destinations: one for each address and QP that a UD
 * QP sends to, or for each SRQ of an XRC QP's. It is a block of its own, made for the first
 * request.
 *
 * So that the daemon need not look at them all, the poster keeps a log of the gates that it turns
 * to. Only the gates that were logged since the daemon last looked, and the one before those, can
 * have carried anything since. If the log has come round meanwhile, any gate can.
 */
struct gate_table {
	_Atomic uint32_t logged; /* entries so far */
	_Atomic uint16_t log[GATE_LOG_SIZE];
	struct gate_shared gates[MAX_GATES];
};

/*
 * Comes before the use of a gate other than the last. The releases order the tallies and the log's
 * earlier entries before each store, and pair with the daemon's loads in each_used().
 */
ALWAYS_INLINE void gate_table_log(struct gate_table *table, uint32_t index)
{
	uint32_t logged = atomic_load_explicit(&table->logged, memory_order_relaxed);

	atomic_store_explicit(&table->log[logged % GATE_LOG_SIZE], index, memory_order_release);
	atomic_store_explicit(&table->logged, logged + 1, memory_order_release);
}

struct qp_shared {
	/* The daemon's. */
	_Alignas(128) _Atomic uint32_t state;
	_Atomic uint32_t consumed; /* WQEs retired, whose packets have all arrived or died */

	/* The owner's. */
	_Alignas(128) _Atomic uint32_t produced;
	/*
	 * Odd while a poster may be using a peer's queues or memory. The poster makes it odd and
	 * then reads the gate; the daemon closes the gate and then reads this. All four are
	 * sequentially consistent, so either the poster finds the gate closed or the daemon knows
	 * that it is inside.
	 */
	_Atomic uint32_t ops;
	struct full_note full;

	_Alignas(128) struct gate_shared gate; /* unless the QP has a struct gate_table */
};

/* The receive queue comes next in the QP's memory, and then the send queue. */
#define QP_RQ_OFFSET sizeof(struct qp_shared)

struct qp_shape {
	uint32_t gates;	     /* 0 without the shortcut, 1, or MAX_GATES in a struct gate_table */
	uint32_t send_slots; /* a power of two, or 0 */
	uint32_t send_depth; /* how many of them a program may fill */
	uint32_t receive_depth;
	uint32_t max_send_sge;
	uint32_t max_inline;
	struct rq_shape rq;
};

/* One process's view of a QP. */
struct qp_rings {
	struct qp_shared *shared;
	struct rq_ring rq;
	uint8_t *sq;
	uint32_t sq_stride;
	struct qp_shape shape;
};

/* Only its first sq_stride bytes exist. */
static inline struct send_wqe *sq_wqe(const struct qp_rings *rings, uint32_t index)
{
	return (void *)(rings->sq +
			(size_t)(index & (rings->shape.send_slots - 1)) * rings->sq_stride);
}

/*
 * A tally has one writer, so it needs no locked instruction. The release of `produced` orders it
 * before any later request that the engine gets.
 */
ALWAYS_INLINE void tally_add(_Atomic uint64_t *word, uint64_t amount)
{
	atomic_store_explicit(word, atomic_load_explicit(word, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

/* The depth that a queue gets when `entries` are asked for: rounded up, as adapters do. */
uint32_t queue_depth(uint32_t entries);
size_t qp_size(struct qp_shape shape);
struct qp_rings qp_view(void *memory, struct qp_shape shape);
