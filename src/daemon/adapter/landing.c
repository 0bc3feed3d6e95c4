#include "daemon/adapter/landing.h"

#include "daemon/counters.h"
#include "ipc/landing.h"

/*
 * While deferral is open the daemon looks at the process's CQs at every tick, and lands what has
 * waited since the one before. Many CQs make the ticks longer, to bound the share of its time.
 */
#define TICK (2 * MILLISECOND)
#define TICK_PER_CQ (2 * MICROSECOND)

enum {
	QUIET_TICKS =
		4,   /* with no push, after which deferral is closed so that the daemon can sleep */
	SPINS = 256, /* a running consumer ends its copy within these, unless it is a long one */
};

HW_COUNTER(deferrals_opened);
HW_COUNTER(consumers_overtaken);

/* The receive buffer that an overtaken consumer may still be copying to. */
struct shadow {
	unsigned int count;
	struct ibv_sge pieces[LIMIT_SGE];
	uint8_t bytes[]; /* what the pieces should hold, one after another */
};

static void set_state(struct adapter_client *client, enum deferral_state state)
{
	client->deferral.word += state - deferral_state(client->deferral.word);
	client->page->deferral = client->deferral.word;
}

static bool is_open(const struct adapter_client *client)
{
	return deferral_state(client->deferral.word) == DEFERRAL_OPEN;
}

/* Copies the bytes that a range has in common with the shadows, in one direction or the other. */
static void exchange(const struct adapter_client *client, uint64_t address, uint8_t *bytes,
		     size_t length, bool to_shadows)
{
	for (const GSList *link = client->deferral.shadows; link; link = link->next) {
		struct shadow *shadow = link->data;
		uint8_t *kept = shadow->bytes;

		for (const struct ibv_sge *piece = shadow->pieces;
		     piece < shadow->pieces + shadow->count; kept += piece++->length) {
			uint64_t start = MAX(address, piece->addr);
			uint64_t end = MIN(address + length, piece->addr + piece->length);

			if (start < end && to_shadows)
				memcpy(kept + (start - piece->addr), bytes + (start - address),
				       end - start);
			else if (start < end)
				memcpy(bytes + (start - address), kept + (start - piece->addr),
				       end - start);
		}
	}
}

void landing_note_write(struct adapter_client *client, uint64_t address, const void *bytes,
			size_t length)
{
	exchange(client, address, (uint8_t *)bytes, length, true);
}

void landing_correct_read(struct adapter_client *client, uint64_t address, void *bytes,
			  size_t length)
{
	exchange(client, address, bytes, length, false);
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
static void write_pieces(struct adapter_client *client, const struct ibv_sge *pieces,
			 unsigned int count, const uint8_t *from)
{
	for (const struct ibv_sge *piece = pieces; piece < pieces + count;
	     from += piece++->length) {
		client_write_memory(client->client, piece->addr, from, piece->length);
		landing_note_write(client, piece->addr, from, piece->length);
	}
}

void landing_write(struct cq *cq, const struct cqe *cqe, const uint8_t *payload)
{
	struct ibv_sge pieces[LIMIT_SGE];

	if (payload)
		write_pieces(cq->object.owner, pieces, pieces_of(cq, cqe, pieces), payload);
}

/* The shadow gets its bytes when the entry's payload lands, which comes next. */
static void overtake(struct cq *cq, const struct cqe *cqe)
{
	struct adapter_client *client = cq->object.owner;
	struct shadow *shadow =
		g_malloc0(sizeof(*shadow) + MIN(cqe_payload_length(cqe), CQ_MAX_PAYLOAD));

	shadow->count = pieces_of(cq, cqe, shadow->pieces);
	cq->shadow = shadow;
	client->deferral.shadows = g_slist_prepend(client->deferral.shadows, shadow);
	hw_counter_add(&consumers_overtaken, host_port(client->client->host, 1), 1);
}

/* Keeps the consumer from beginning another copy, and returns the `copier` word. */
static uint32_t stop_consumer(struct cq *cq)
{
	struct cq_shared *shared = cq->ring.shared;

	shared->daemon_lands = true;
	if (cq->consumer_waits)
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
	if (being_copied && !cq->shadow)
		overtake(cq, &cqe);
	landing_write(cq, &cqe, cqe_payload(&cq->ring, &cqe));
	/* A consumer that sees the flag gone hands the buffer to the program; see complete(). */
	__atomic_store_n(&entry->flags, cqe.flags & ~CQE_DEFERRED, __ATOMIC_RELEASE);
}

static void land_cq(void *client, uint32_t handle)
{
	struct cq *cq = cq_at(client, handle);
	uint32_t copier;

	if (!cq)
		return;
	cq_lock(cq);
	copier = stop_consumer(cq);
	for (uint32_t position = first_uncopied(cq, copier); position != cq->position;
	     position = cq_position(position + 1))
		land_entry(cq, position, copier == (COPIER_AT | position) && !cq->consumer_waits);
	cq->ring.shared->daemon_lands = cq->shadow != NULL;
	cq_unlock(cq);
}

/* A sender lists its CQ and then reads the state under the lock; we go in the opposite order. */
bool deferral_close(struct adapter_client *client)
{
	if (is_open(client)) {
		set_state(client, DEFERRAL_CLOSING);
		timer_stop(&client->deferral.tick);
		object_set_visit(&client->page->deferring_cqs, client->objects->len, true, land_cq,
				 client);
		client->page->placing_cost = 0;
		if (!client->deferral.shadows)
			set_state(client, DEFERRAL_CLOSED);
	}
	return !client->deferral.shadows;
}

/* What a tick finds in a process's CQs. */
struct survey {
	struct adapter_client *client;
	unsigned int cqs;
	bool pushed;  /* since the last tick */
	bool waiting; /* an entry from before the last tick has not been polled */
};

static void survey_cq(void *context, uint32_t handle)
{
	struct survey *survey = context;
	struct cq *cq = cq_at(survey->client, handle);
	uint32_t tail, unpolled;

	if (!cq)
		return;
	tail = cq_position(cq_resolve(cq->ring.shared, cq->ring.shared->tail));
	unpolled = cq_distance(cq->ring.shared->head, cq->tail_at_tick);
	survey->cqs++;
	survey->pushed |= tail != cq->tail_at_tick;
	survey->waiting |= unpolled && unpolled <= cq->ring.mask + 1;
	cq->tail_at_tick = tail;
}

/* Ticks fall on multiples of TICK, so that the daemon wakes once for all processes. */
static void await_tick(struct adapter_client *client, unsigned int cqs)
{
	timer_start(&client->deferral.tick, (clock_now() + cqs * TICK_PER_CQ) / TICK * TICK + TICK);
}

static void on_tick(struct timer *timer)
{
	struct adapter_client *client = container_of(timer, struct adapter_client, deferral.tick);
	struct survey survey = { client };

	object_set_visit(&client->page->deferring_cqs, client->objects->len, false, survey_cq,
			 &survey);
	client->deferral.quiet_ticks = survey.pushed ? 0 : client->deferral.quiet_ticks + 1;
	if (survey.waiting || client->deferral.quiet_ticks == QUIET_TICKS)
		deferral_close(client);
	else
		await_tick(client, survey.cqs);
}

bool deferral_open(struct adapter_client *client)
{
	if (client->deferral.shadows)
		return false;
	if (is_open(client))
		return true;
	client->deferral.word += DEFERRAL_STATES;
	set_state(client, DEFERRAL_OPEN);
	client->deferral.quiet_ticks = 0;
	client->deferral.tick.fire = on_tick;
	await_tick(client, 0);
	hw_counter_add(&deferrals_opened, host_port(client->client->host, 1), 1);
	return true;
}

static void end_overtaking(struct cq *cq, bool rewrite)
{
	struct adapter_client *client = cq->object.owner;
	struct shadow *shadow = g_steal_pointer(&cq->shadow);

	if (!shadow)
		return;
	client->deferral.shadows = g_slist_remove(client->deferral.shadows, shadow);
	if (rewrite)
		write_pieces(client, shadow->pieces, shadow->count, shadow->bytes);
	g_free(shadow);
	cq->ring.shared->daemon_lands = false;
	if (!client->deferral.shadows)
		set_state(client, DEFERRAL_CLOSED);
}

void landing_sync(struct cq *cq)
{
	end_overtaking(cq, true);
	cq->consumer_waits = true;
	deferral_close(cq->object.owner);
	cq->consumer_waits = false;
}

void landing_forget(struct cq *cq)
{
	end_overtaking(cq, false);
}
