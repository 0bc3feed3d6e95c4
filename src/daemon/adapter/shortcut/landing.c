#include "daemon/adapter/shortcut/landing.h"
#include "daemon/adapter/memory/shadow.h"
#include "daemon/adapter/shortcut/cq_lock.h"
#include "ipc/landing.h"

/*
 * While deferral is open the daemon looks at the process's CQs at every tick, and lands what has
 * waited since the one before. Many CQs make the ticks longer, to bound the share of its time.
 */
#define TICK (2 * MILLISECOND)
#define TICK_PER_CQ (2 * MICROSECOND)

enum {
	/* After this many with no push, deferral is closed so that the daemon can sleep. */
	QUIET_TICKS = 4,
	SPINS = 256, /* a running consumer ends its copy within these, unless it is a long one */
};

static void set_state(struct process *process, enum deferral_state state)
{
	process->shortcut->deferral += state - deferral_state(process->shortcut->deferral);
	process->page->deferral = process->shortcut->deferral;
}

static bool is_open(const struct process *process)
{
	return deferral_state(process->shortcut->deferral) == DEFERRAL_OPEN;
}

static unsigned int pieces_of(const struct cq *cq, const struct cqe *cqe,
			      struct ibv_sge pieces[LIMIT_SGE])
{
	const struct rq_ring *ring = cqe_receive_ring(cq, cqe);

	if (!ring || cqe_payload_length(cqe) > CQ_MAX_PAYLOAD)
		return 0;
	return landing_pieces(ring, cqe->wqe, cqe_skip(cqe), cqe_payload_length(cqe), pieces);
}

/* The message has been acknowledged. If its buffer has been unmapped since, nobody can miss it. */
void landing_write(struct cq *cq, const struct cqe *cqe, const uint8_t *payload)
{
	struct ibv_sge pieces[LIMIT_SGE];

	if (payload)
		shadows_write(cq->object.owner, pieces, pieces_of(cq, cqe, pieces), payload);
}

/* Starts a shadow of the entry's buffer. It gets its bytes when the payload lands, next. */
static void overtake(struct cq *cq, const struct cqe *cqe)
{
	struct ibv_sge pieces[LIMIT_SGE];

	cq->shortcut->shadow = shadow_new(cq->object.owner, pieces, pieces_of(cq, cqe, pieces));
	adapter_first_port(cq->object.adapter)->counters[HW_CONSUMERS_OVERTAKEN]++;
}

/*
 * Keeps the consumer from beginning another copy, and returns the `copier` word. We set
 * `daemon_lands` and then read `copier`, both sequentially consistent. That pairs with the
 * library's announce(), which goes in the opposite order, so at least one sees the other.
 */
static uint32_t stop_consumer(struct cq *cq)
{
	struct cq_shared *shared = cq->ring.shared;

	shared->daemon_lands = true;
	if (cq->shortcut->consumer_waits)
		return shared->copier;
	for (int i = 0; i < SPINS && (shared->copier & COPIER_AT); i++)
		cpu_relax();
	return shared->copier;
}

/* With the lock held: the first position whose payload the consumer may not have copied. */
static uint32_t first_uncopied(const struct cq *cq, uint32_t copier)
{
	uint32_t head = cq_position(cq->ring.shared->head);
	uint32_t span = cq_distance(head, cq->position);

	if (span > cq->ring.mask + 1)
		return cq->position;
	return copier && cq_distance(head, copier) <= span ? cq_position(copier) : head;
}

static void land_entry(struct cq *cq, uint32_t position, bool being_copied)
{
	struct cqe *entry = cq_entry(&cq->ring, position);
	struct cqe cqe;

	if (!entry || !(entry->flags & CQE_DEFERRED))
		return;
	cqe = *entry;
	if (being_copied && !cq->shortcut->shadow)
		overtake(cq, &cqe);
	landing_write(cq, &cqe, cqe_payload(&cq->ring, &cqe));
	/*
	 * Orders the payload before the cleared flag. Pairs with cqe_is_deferred(), after which
	 * the library gives the buffer to the program.
	 */
	__atomic_store_n(&entry->flags, cqe.flags & ~CQE_DEFERRED, __ATOMIC_RELEASE);
}

static void land_cq(void *process, uint32_t id)
{
	struct cq *cq = object_of_kind(process, id, OBJECT_CQ);
	uint32_t copier;

	if (!cq)
		return;
	cq_lock(cq);
	copier = stop_consumer(cq);
	for (uint32_t position = first_uncopied(cq, copier); position != cq->position;
	     position = cq_position(position + 1))
		land_entry(cq, position,
			   copier == (COPIER_AT | position) && !cq->shortcut->consumer_waits);
	cq->ring.shared->daemon_lands = cq->shortcut->shadow != NULL;
	cq_unlock(cq);
}

/*
 * We change the state, and then read `deferring_cqs` and take each CQ's lock. A sender adds its CQ
 * to that set, takes the lock, and then reads the state in find_receive(). All are sequentially
 * consistent, so either it finds deferral closed, or we find its CQ and its entry.
 */
bool deferral_close(struct process *process)
{
	if (is_open(process)) {
		set_state(process, DEFERRAL_CLOSING);
		timer_stop(&process->shortcut->landing_tick);
		object_set_visit(&process->page->deferring_cqs, process->objects->len, true,
				 land_cq, process);
		process->page->placing_cost = 0;
		if (!process_has_shadows(process))
			set_state(process, DEFERRAL_CLOSED);
	}
	return !process_has_shadows(process);
}

/* What a tick finds in a process's CQs. */
struct survey {
	struct process *process;
	unsigned int cqs;
	bool pushed;  /* since the last tick */
	bool waiting; /* an entry from before the last tick has not been polled */
	bool copying; /* the same, but its consumer is in the middle of a copy, and is given time */
};

static void survey_cq(void *context, uint32_t id)
{
	struct survey *survey = context;
	struct cq *cq = object_of_kind(survey->process, id, OBJECT_CQ);
	uint32_t tail, unpolled;

	if (!cq)
		return;
	tail = cq_position(cq_resolve(cq->ring.shared, cq->ring.shared->tail));
	unpolled = cq_distance(cq->ring.shared->head, cq->shortcut->tail_at_tick);
	survey->cqs++;
	survey->pushed |= tail != cq->shortcut->tail_at_tick;
	if (!unpolled || unpolled > cq->ring.mask + 1)
		cq->shortcut->copier_ticks = 0;
	else if (cq_is_being_copied(&cq->ring) &&
		 ++cq->shortcut->copier_ticks * TICK < COPIER_PATIENCE)
		survey->copying = true;
	else
		survey->waiting = true;
	cq->shortcut->tail_at_tick = tail;
}

/* Ticks fall on multiples of TICK, so that the daemon wakes once for all processes. */
static void await_tick(struct process *process, unsigned int cqs)
{
	timer_start(&process->shortcut->landing_tick,
		    (clock_now(process->adapters->loop) + cqs * TICK_PER_CQ) / TICK * TICK + TICK);
}

static void on_tick(struct timer *timer)
{
	struct process *process =
		container_of(timer, struct process_shortcut, landing_tick)->process;
	struct survey survey = { process };

	object_set_visit(&process->page->deferring_cqs, process->objects->len, false, survey_cq,
			 &survey);
	process->shortcut->quiet_ticks =
		survey.pushed || survey.copying ? 0 : process->shortcut->quiet_ticks + 1;
	if (survey.waiting || process->shortcut->quiet_ticks == QUIET_TICKS)
		deferral_close(process);
	else
		await_tick(process, survey.cqs);
}

bool deferral_open(struct process *process)
{
	if (process_has_shadows(process))
		return false;
	if (is_open(process))
		return true;
	process->shortcut->deferral += DEFERRAL_STATES;
	set_state(process, DEFERRAL_OPEN);
	process->shortcut->quiet_ticks = 0;
	timer_init(&process->shortcut->landing_tick, process->adapters->loop, on_tick);
	await_tick(process, 0);
	device_port(process->client->host->devices, 1)->counters[HW_DEFERRALS_OPENED]++;
	return true;
}

static void end_overtaking(struct cq *cq, bool rewrite)
{
	struct process *process = cq->object.owner;
	struct shadow *shadow = g_steal_pointer(&cq->shortcut->shadow);

	if (!shadow)
		return;
	shadow_free(process, shadow, rewrite);
	cq->ring.shared->daemon_lands = false;
	if (!process_has_shadows(process))
		set_state(process, DEFERRAL_CLOSED);
}

void landing_sync(struct cq *cq)
{
	end_overtaking(cq, true);
	cq->shortcut->consumer_waits = true;
	deferral_close(cq->object.owner);
	cq->shortcut->consumer_waits = false;
}

void landing_forget(struct cq *cq)
{
	end_overtaking(cq, false);
}
