/* The daemon's side of a CQ's lock: taking it from a poster, and the void slots that leaves. */
#include "daemon/adapter/event_socket.h"
#include "daemon/adapter/landing.h"
#include "daemon/counters.h"

enum {
	SPINS = 256, /* a running poster lets go within these, unless it copies much */
};

HW_COUNTER(cq_locks_taken);

static unsigned int void_count(const struct cq *cq)
{
	return cq->voids ? cq->voids->len : 0;
}

static struct void_slot *void_at(const struct cq *cq, unsigned int index)
{
	return &g_array_index(cq->voids, struct void_slot, index);
}

bool cq_slot_is_void(const struct cq *cq, uint32_t position)
{
	for (unsigned int i = 0; i < void_count(cq); i++)
		if (void_at(cq, i)->index == (position & cq->ring.mask))
			return true;
	return false;
}

/* The consumer may not have passed the slot yet, so it keeps its position. */
static void make_skippable(struct cq *cq, uint32_t index)
{
	_Atomic uint32_t *word = &cq_slot(&cq->ring, index)->word;

	*word = slot_word(slot_position(*word), SLOT_SKIP);
}

static void reap_voids(struct cq *cq)
{
	for (unsigned int i = void_count(cq); i--;) {
		struct void_slot gone = *void_at(cq, i);

		if (!poster_has_left(gone.poster, gone.ops))
			continue;
		g_array_remove_index_fast(cq->voids, i);
		poster_put(gone.poster);
		if (!cq_slot_is_void(cq, gone.index))
			make_skippable(cq, gone.index);
	}
}

/* Takes the lock from nobody: if a poster has it, the degraded bit waits for the next look. */
static void reap(struct timer *timer)
{
	struct cq *cq = container_of(timer, struct cq, reaper);
	uint64_t tail;

	reap_voids(cq);
	if (cq->locked)
		cq_unlock(cq);
	tail = cq_fix_tail(cq->ring.shared);
	if (void_count(cq) || (tail & CQ_LOCKED) ||
	    !atomic_compare_exchange_strong(&cq->ring.shared->tail, &tail, tail & ~CQ_DEGRADED))
		reaper_start(timer, &cq->patience, false);
}

static void add_void(struct cq *cq, uint32_t holder)
{
	struct poster *poster = poster_find(holder);
	struct void_slot slot = { poster, poster ? poster_ops(poster) : 0,
				  cq->position & cq->ring.mask };

	if (!poster || poster_has_left(poster, slot.ops)) {
		if (!cq_slot_is_void(cq, cq->position))
			make_skippable(cq, slot.index);
		return;
	}
	if (!cq->voids)
		cq->voids = g_array_new(false, false, sizeof(slot));
	poster->references++;
	g_array_append_val(cq->voids, slot);
	cq->reaper.fire = reap;
	reaper_start(&cq->reaper, &cq->patience, true);
}

/* The holder has committed. Each step counts once, whichever of us does it. */
static void finish_push(struct cq *cq, const struct cq_slot *slot)
{
	struct cqe cqe = slot->cqe;
	const struct rq_ring *receives = cqe_receive_ring(cq, &cqe);

	if (receives)
		rq_mark_taken(receives, cqe.ordinal);
	cq_fire(cq->ring.shared, cqe.flags & CQE_SOLICITED);
	cq->cursor = cqe.cursor;
}

/*
 * The holder has staged its payload, and may have placed any part of it. It checks that it has the
 * lock between each seek and its write, so poisoning the handles ends its writes.
 */
static void land_staged(struct cq *cq, struct cq_slot *slot)
{
	struct cqe cqe = slot->cqe;

	handle_poison(cq->object.owner, NULL);
	landing_write(cq, &cqe, cq->ring.bytes);
	slot->word = slot_word(cq->position, SLOT_FULL);
}

/*
 * Decides whether the holder's push happened. Only the holder writes the word besides us, and only
 * to commit and to unstage, so each compare-and-swap that fails finds it a step further on.
 */
static bool holder_has_committed(struct cq *cq, struct cq_slot *slot)
{
	uint32_t staged = slot_word(cq->position, SLOT_STAGED);
	uint32_t word = slot->word;

	if (word != staged && word != slot_word(cq->position, SLOT_FULL) &&
	    atomic_compare_exchange_strong(&slot->word, &word, slot_word(cq->position, SLOT_VOID)))
		return false;
	if (word == staged &&
	    atomic_compare_exchange_strong(&slot->word, &word, slot_word(cq->position, SLOT_EMPTY)))
		land_staged(cq, slot);
	return true;
}

/* Even a slot that is void already gets an entry for this holder, which may not have looked yet. */
static void take_from(struct cq *cq, uint32_t holder)
{
	struct cq_slot *slot = cq_slot(&cq->ring, cq->position);

	hw_counter_add(&cq_locks_taken, host_port(cq->object.owner->client->host, 1), 1);
	if (holder_has_committed(cq, slot))
		finish_push(cq, slot);
	else
		add_void(cq, holder);
	cq->position = cq_position(cq->position + 1);
}

void cq_lock(struct cq *cq)
{
	struct cq_shared *shared = cq->ring.shared;
	uint64_t tail;

	if (cq->locked) {
		reap_voids(cq);
		return;
	}
	for (int i = 0; i < SPINS && (cq_resolve(shared, shared->tail) & CQ_LOCKED); i++)
		cpu_relax();
	reap_voids(cq);
	/* The daemon's id is all ones. */
	tail = cq_resolve(shared, atomic_fetch_or(&shared->tail, cq_locked_by(0, POSTER_DAEMON)));
	cq->locked = true;
	cq->position = cq_position(tail);
	cq->cursor = cq_cursor(tail);
	if ((tail & CQ_LOCKED) && cq_holder(tail) != POSTER_DAEMON)
		take_from(cq, cq_holder(tail));
}

void cq_unlock(struct cq *cq)
{
	uint64_t tail = cq_word(cq->position, cq->cursor) | (void_count(cq) ? CQ_DEGRADED : 0);

	/* The ring has room for only so many void slots; then posters are kept out. */
	cq->locked = cq->overrun || void_count(cq) == CQ_MAX_VOID;
	/* An old release would be true again once the position has come round. */
	atomic_store_explicit(&cq->ring.shared->released, 0, memory_order_relaxed);
	cq->ring.shared->tail = cq->locked ? cq_locked_by(tail, POSTER_DAEMON) : tail;
	cq_deliver(cq);
}

void cq_deliver(struct cq *cq)
{
	uint32_t fired = cq->ring.shared->notify & ~CQ_ARM_MASK;
	uint32_t due = (fired - cq->delivered) / CQ_FIRED_ONCE;

	if (!due)
		return;
	cq->ring.shared->delivered = cq->delivered = fired;
	if (cq->channel)
		event_socket_send(cq->channel->events, &cq->notified,
				  (struct event_record){ cq->object.cookie }, due);
}

void cq_settle(struct cq *cq, const struct poster *poster)
{
	uint64_t tail = cq_fix_tail(cq->ring.shared);

	if ((tail & CQ_LOCKED) && cq_holder(tail) == poster->id) {
		cq_lock(cq);
		cq_unlock(cq);
	} else {
		cq_deliver(cq);
	}
}

void cq_abandon_ring(struct cq *cq)
{
	for (unsigned int i = 0; i < void_count(cq); i++) {
		poster_keep(void_at(cq, i)->poster, void_at(cq, i)->ops, cq->block);
		poster_keep(void_at(cq, i)->poster, void_at(cq, i)->ops, cq->byte_ring);
		poster_put(void_at(cq, i)->poster);
	}
	g_clear_pointer(&cq->voids, g_array_unref);
	timer_stop(&cq->reaper);
	block_put(cq->block);
}
