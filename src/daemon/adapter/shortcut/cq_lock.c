#include "daemon/adapter/shortcut/cq_lock.h"
#include "daemon/adapter/memory/mem_fd.h"
#include "daemon/adapter/shortcut/landing.h"

enum {
	SPINS = 256, /* a running poster lets go within these, unless it copies much */
};

/* A slot that a poster lost, and may write to for as long as it is in that call. */
struct void_slot {
	struct poster *poster;
	uint32_t ops;
	uint32_t index;
};

static unsigned int void_count(const struct cq *cq)
{
	return cq->shortcut->voids ? cq->shortcut->voids->len : 0;
}

static struct void_slot *void_at(const struct cq *cq, unsigned int index)
{
	return &g_array_index(cq->shortcut->voids, struct void_slot, index);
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
		g_array_remove_index_fast(cq->shortcut->voids, i);
		poster_put(gone.poster);
		if (!cq_slot_is_void(cq, gone.index))
			make_skippable(cq, gone.index);
	}
}

/*
 * Frees the void slots whose posters have left, and clears CQ_DEGRADED once none remains. That is
 * not worth taking the lock from a poster, so if one has it we try again later. The
 * compare-and-swap orders the freed slots before the cleared bit, and pairs with cq_claim().
 */
static void reap(struct timer *timer)
{
	struct cq *cq = container_of(timer, struct cq_shortcut, reaper)->cq;
	uint64_t tail;

	reap_voids(cq);
	if (cq->locked)
		cq_unlock(cq);
	tail = cq_fix_tail(cq->ring.shared);
	if (void_count(cq) || (tail & CQ_LOCKED) ||
	    !atomic_compare_exchange_strong(&cq->ring.shared->tail, &tail, tail & ~CQ_DEGRADED))
		reaper_start(timer, &cq->shortcut->reap_delay, false);
}

/* Keeps the slot at the tail out of use until `holder`, which has lost it, has left its call. */
static void add_void(struct cq *cq, uint32_t holder)
{
	struct poster *poster = poster_find(cq->object.adapter->all->posters, holder);
	struct void_slot slot = { poster, poster ? poster_ops(poster) : 0,
				  cq->position & cq->ring.mask };

	if (!poster || poster_has_left(poster, slot.ops)) {
		if (!cq_slot_is_void(cq, cq->position))
			make_skippable(cq, slot.index);
		return;
	}
	if (!cq->shortcut->voids) {
		cq->shortcut->voids = g_array_new(false, false, sizeof(slot));
		timer_init(&cq->shortcut->reaper, cq->object.adapter->all->loop, reap);
	}
	poster->references++;
	g_array_append_val(cq->shortcut->voids, slot);
	reaper_start(&cq->shortcut->reaper, &cq->shortcut->reap_delay, true);
}

/*
 * Does the steps that follow a commit, for a holder that has got so far. It may yet take the
 * receive too, which succeeds only once. It fires the CQ only while it has the lock.
 */
static void finish_push(struct cq *cq, const struct cq_slot *slot)
{
	struct cqe cqe = slot->cqe;
	const struct rq_ring *receives = cqe_receive_ring(cq, &cqe);

	if (receives)
		rq_mark_taken(receives, cqe.ordinal);
	cq_fire(cq->ring.shared, cqe.flags & CQE_SOLICITED,
		cq_locked_by(cq->position, POSTER_DAEMON));
	cq->cursor = cqe.cursor;
}

/*
 * The holder has staged its payload, and may have placed any part of it. It checks that it has the
 * lock between each seek and its write, so poisoning the mem_fds ends its writes.
 */
static void land_staged(struct cq *cq, struct cq_slot *slot)
{
	struct cqe cqe = slot->cqe;

	mem_fd_poison(cq->object.owner, NULL);
	landing_write(cq, &cqe, cq->ring.bytes);
	/* Orders the payload before the word, and pairs with cq_kind_at(). */
	slot->word = slot_word(cq->position, SLOT_FULL);
}

/*
 * Decides whether the holder's push happened. Each compare-and-swap races with the holder's in
 * cq_commit() or cq_unstage(), and exactly one wins. Nobody else writes the word, so one that fails
 * finds the holder a step further on. Reading its commit orders our reads of the entry after it.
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

/*
 * Ends the push of the poster that held the lock. A slot that is void already is recorded for this
 * holder too, which may not have seen that yet, and may still write to it.
 */
static void take_from(struct cq *cq, uint32_t holder)
{
	struct cq_slot *slot = cq_slot(&cq->ring, cq->position);

	adapter_first_port(cq->object.adapter)->counters[HW_CQ_LOCKS_TAKEN]++;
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
	/*
	 * The daemon's id is all ones, so this OR replaces any holder's and cannot fail. It pairs
	 * with the compare-and-swap in cq_claim(): a poster that locks after us sees every gate and
	 * deferral that we have closed.
	 */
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
	/*
	 * A stale `released` would seem to free the lock when the position next comes round. The
	 * store to `tail` orders this and our entries before the unlock, and pairs with the acquire
	 * in cq_claim().
	 */
	atomic_store_explicit(&cq->ring.shared->released, 0, memory_order_relaxed);
	cq->ring.shared->tail = cq->locked ? cq_locked_by(tail, POSTER_DAEMON) : tail;
	cq_deliver(cq);
}

void cq_end_push(struct cq *cq, const struct poster *poster)
{
	uint64_t tail = cq_fix_tail(cq->ring.shared);

	if ((tail & CQ_LOCKED) && cq_holder(tail) == poster->id) {
		cq_lock(cq);
		cq_unlock(cq);
	} else {
		cq_deliver(cq);
	}
}

/*
 * The exchange keeps the holder from beginning another push. The one that it has begun is under the
 * lock of the CQ that it named, and taking that lock leaves `taken` right. The exchange pairs with
 * rq_unlock().
 */
void srq_lock(struct srq *srq)
{
	uint64_t holder;
	struct cq *cq;

	if (!srq || !srq->many_cqs)
		return;
	for (int i = 0; i < SPINS && srq->ring.shared->lock; i++)
		cpu_relax();
	holder = atomic_exchange(&srq->ring.shared->lock, rq_holder(POSTER_DAEMON, 0));
	cq = object_of_kind(srq->object.owner, rq_holders_cq(holder), OBJECT_CQ);
	if (cq) {
		cq_lock(cq);
		cq_unlock(cq);
	}
}

/* The store orders our change to `taken` before it, and pairs with rq_try_lock(). */
void srq_unlock(struct srq *srq)
{
	if (srq && srq->many_cqs)
		srq->ring.shared->lock = 0;
}

void cq_abandon_ring(struct cq *cq)
{
	for (unsigned int i = 0; i < void_count(cq); i++) {
		poster_keep(void_at(cq, i)->poster, void_at(cq, i)->ops, cq->block);
		poster_keep(void_at(cq, i)->poster, void_at(cq, i)->ops, cq->byte_ring);
		poster_put(void_at(cq, i)->poster);
	}
	g_clear_pointer(&cq->shortcut->voids, g_array_unref);
	timer_stop(&cq->shortcut->reaper);
	block_put(cq->block);
}
