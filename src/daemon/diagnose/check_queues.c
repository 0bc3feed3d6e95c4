/*
 * --check: what is posted. A new request waits until the process polls an empty CQ, calls the
 * daemon, or lets a moment pass, so that what it does wrong meanwhile is seen every time.
 * That must hide no error which comes of being quick: see would_fail_now() and check_reads().
 */
#include <inttypes.h>
#include <libdeflate.h>

#include "daemon/adapter/engine/work.h"
#include "daemon/adapter/objects/cq.h"
#include "daemon/adapter/objects/peer.h"
#include "daemon/diagnose/check.h"

#define HOLD (2 * MILLISECOND)

struct qp_checks {
	bool held;
	uint32_t first_held;
	uint32_t unsignalled;	/* in a row */
	uint32_t receives;	/* posted, as far as seen */
	uint32_t known_retired; /* what the program knew to be over at its last post */
	uint32_t reads;		/* READs and atomics since the last fence */
	uint32_t read_ordinals[LIMIT_RD_ATOMIC + 1]; /* of the latest of those */
	uint32_t digests[];			     /* of each WQE's buffers, by its slot */
};

/* NULL unless its process is checked. */
static struct qp_checks *checks_of(const struct qp *qp)
{
	struct qp_notes *notes = checks_of_process(qp->object.owner) ? qp_notes(qp) : NULL;

	if (notes && !notes->checks)
		notes->checks = g_malloc0(sizeof(struct qp_checks) +
					  qp->rings.shape.send_slots * sizeof(uint32_t));
	return notes ? notes->checks : NULL;
}

static uint32_t *digest_of(struct qp *qp, uint32_t index)
{
	return &checks_of(qp)->digests[index & (qp->rings.shape.send_slots - 1)];
}

/* 0 if there is nothing to compare: no buffer is sent, or its key or its pages have gone. */
static uint32_t digest(const struct qp *qp, const struct send_wqe *wqe)
{
	uint8_t bytes[TRANSPORT_BURST];
	uint32_t crc = 0;

	if (!(wr_info(wqe->opcode)->traits & (WR_SENDS | WR_WRITES)))
		return 0;
	for (const struct ibv_sge *sge = wqe->sge; sge < wqe->sge + wqe->num_sge; sge++) {
		struct local_buffer buffer;

		if (sge->length && key_resolve_local(adapter_keys(qp->adapter), qp->pd->number, sge,
						     0, &buffer) != KEY_OK)
			return 0;
		for (uint64_t done = 0; done < sge->length; done += sizeof(bytes)) {
			size_t length = MIN(sizeof(bytes), sge->length - done);

			if (client_read_memory(qp->object.owner->client, buffer.address + done,
					       bytes, length))
				return 0;
			crc = libdeflate_crc32(crc, bytes, length);
		}
	}
	return crc ? crc : 1;
}

static void compare_buffers(struct qp *qp, const struct send_wqe *wqe, uint32_t index)
{
	uint32_t then = *digest_of(qp, index);
	uint32_t now = then ? digest(qp, wqe) : 0;
	struct story story;

	if (!now || now == then ||
	    !finding_begin(&story, qp->object.owner->client, "buffer_changed", wqe->site,
			   qp_number(qp)))
		return;
	story_add(&story, "the buffer of ");
	story_add_request(&story, qp, wqe);
	story_add(&story, " on ");
	story_add_qp(&story, qp);
	story_add(
		&story,
		" changed before its completion: the peer may get the old bytes, the new, or some of each");
	story_end(&story);
}

/* A request counts until the program has polled its completion, however soon it was answered. */
static void check_reads(struct qp *qp, const struct send_wqe *wqe)
{
	struct qp_checks *checks = checks_of(qp);
	const size_t kept = G_N_ELEMENTS(checks->read_ordinals);
	const struct qp *peer;
	unsigned int allowed;
	struct story story;

	if (wqe->flags & IBV_SEND_FENCE)
		checks->reads = 0;
	if (!(wr_info(wqe->opcode)->traits & (WR_READS | WR_ATOMIC)))
		return;
	checks->read_ordinals[checks->reads++ % kept] = wqe->ordinal;
	peer = qp_peer(qp);
	if (!peer || qp_state(peer) < IBV_QPS_RTR)
		return;
	allowed = peer->transport.attr.max_dest_rd_atomic;
	if (qp->transport.attr.max_rd_atomic <= allowed || checks->reads <= allowed ||
	    (int32_t)(checks->read_ordinals[(checks->reads - 1 - allowed) % kept] -
		      checks->known_retired) < 0 ||
	    !finding_begin(&story, qp->object.owner->client, "too_many_reads", wqe->site,
			   qp_number(qp)))
		return;
	story_add_request(&story, qp, wqe);
	story_add(&story, " on ");
	story_add_qp(&story, qp);
	story_add(
		&story,
		" makes %u READs and atomics outstanding: its max_rd_atomic is %u, but the peer's max_dest_rd_atomic is %u, so the QP fails whenever they overlap",
		allowed + 1, qp->transport.attr.max_rd_atomic, allowed);
	story_end(&story);
}

static void request_fetched(struct qp *qp, const struct send_wqe *wqe, uint32_t index)
{
	struct qp_checks *checks = checks_of(qp);
	struct story story;

	if (!checks)
		return;
	*digest_of(qp, index) = digest(qp, wqe);
	check_reads(qp, wqe);
	checks->unsignalled = wqe->flags & IBV_SEND_SIGNALED ? 0 : checks->unsignalled + 1;
	if (checks->unsignalled != qp->rings.shape.send_depth || qp_state(qp) != IBV_QPS_RTS ||
	    !finding_begin(&story, qp->object.owner->client, "unsignalled", wqe->site,
			   qp_number(qp)))
		return;
	story_add_request(&story, qp, wqe);
	story_add(&story, " has filled the send queue of ");
	story_add_qp(&story, qp);
	story_add(
		&story,
		" with %u unsignalled requests: slots come free only with a completion, so every later post fails",
		checks->unsignalled);
	story_end(&story);
}

/* Where an ACK can be late, the peer's reply may rightly have told the program first. */
static void request_succeeded(struct qp *qp, const struct send_wqe *wqe, uint32_t index)
{
	const struct adapters *adapters = qp_adapters(qp);
	const struct qp *peer = checks_of(qp) ? qp_peer(qp) : NULL;

	if (peer && qp_port(peer) && !adapters->fabric->options.weak_ordering &&
	    !link_is_filtered(adapters->link, qp_port(qp), qp_port(peer)))
		compare_buffers(qp, wqe, index);
}

void check_release(struct process *process)
{
	GPtrArray *held = checks_of_process(process)->held;

	for (unsigned int i = 0; i < held->len; i++) {
		struct qp *qp = held->pdata[i];
		uint32_t first = checks_of(qp)->first_held;

		for (uint32_t n = 0; n < work_outstanding(qp); n++)
			if ((int32_t)(qp->engine->retired + n - first) >= 0)
				compare_buffers(qp, work_send_wqe(&qp->transport, n),
						qp->engine->retired + n);
		checks_of(qp)->held = false;
		engine_wake(qp);
	}
	g_ptr_array_set_size(held, 0);
	timer_stop(&checks_of_process(process)->release);
}

static void forget_qp(struct qp *qp)
{
	struct qp_checks *checks = qp->notes ? g_steal_pointer(&qp->notes->checks) : NULL;

	if (checks && checks->held)
		g_ptr_array_remove(checks_of_process(qp->object.owner)->held, qp);
	g_free(checks);
}

static void qp_modified(struct qp *qp, enum ibv_qp_state state, const struct ibv_qp_attr *attr,
			int mask)
{
	if (state == IBV_QPS_RESET)
		forget_qp(qp);
}

/* `posted` remembers how far the ring has been looked through. */
static uint32_t count_receives(const struct rq_ring *ring, uint32_t *posted)
{
	uint32_t taken = ring->shape.slots ? ring->shared->taken : 0;
	uint64_t word;

	if (*posted - taken > ring->shape.slots)
		*posted = taken;
	while (*posted - taken < ring->shape.slots && rq_peek(ring, *posted, &word))
		++*posted;
	return *posted - taken;
}

static uint32_t count_signalled(struct qp *qp)
{
	uint32_t count = 0;

	for (uint32_t n = 0; n < work_outstanding(qp); n++)
		count += !!(work_send_wqe(&qp->transport, n)->flags & IBV_SEND_SIGNALED);
	return count;
}

/* What a CQ must have room for. */
struct debt {
	uint32_t unpolled;
	uint32_t receives;
	uint32_t sends;
};

static struct debt debt_of(struct cq *cq)
{
	const GQueue *objects = cq->object.context->objects;
	struct debt debt = { cq_distance(cq->ring.shared->head, cq_fix_tail(cq->ring.shared)) };

	for (GList *link = objects[OBJECT_QP].head; link; link = link->next) {
		struct qp *qp = link->data;

		if (qp->recv_cq == cq)
			debt.receives += count_receives(&qp->rings.rq, &checks_of(qp)->receives);
		if (qp->send_cq == cq)
			debt.sends += count_signalled(qp);
	}
	for (GList *link = objects[OBJECT_SRQ].head; link; link = link->next) {
		struct srq *srq = link->data;

		if (srq->cq == cq && !srq->many_cqs && (srq->object.users || srq->domain))
			debt.receives +=
				count_receives(&srq->ring, &object_notes(&srq->object)->receives);
	}
	return debt;
}

void check_unpolled(struct cq *cq, uint64_t site)
{
	const struct client *client = cq->object.owner->client;
	struct story story;

	if (!finding_begin(&story, client, "armed_unpolled", site, 0))
		return;
	story_add_client(&story, client);
	story_add(&story, " armed CQ %u", cq->number);
	story_add_site(&story, " at ", cq->object.owner, site);
	story_add(
		&story,
		" and waited for its event without polling again: a completion that comes before the arming, as one did, need raise no event");
	story_end(&story);
}

static void check_cq_size(struct cq *cq, uint64_t site)
{
	struct debt debt = debt_of(cq);
	struct story story;

	if (cq->ignore_overrun || debt.unpolled + debt.receives + debt.sends <= cq->ring.capacity ||
	    !finding_begin(&story, cq->object.owner->client, "cq_too_small", cq->object.site, 0))
		return;
	story_add(&story, "CQ %u of %s", cq->number, cq->object.owner->client->command);
	story_add_site(&story, ", created at ", cq->object.owner, cq->object.site);
	story_add(&story, ", has %u entries, but after the post", cq->ring.capacity);
	story_add_site(&story, " at ", cq->object.owner, site);
	story_add(
		&story,
		" it owes room to %u receives, %u signalled sends and %u unpolled completions: it overruns if they come before a poll",
		debt.receives, debt.sends, debt.unpolled);
	story_end(&story);
}

static bool takes_receive(const struct send_wqe *wqe)
{
	return wr_info(wqe->opcode)->traits & (WR_SENDS | WR_IMMEDIATE);
}

/* Whether the peer is not ready for the newest request, and a delay would give it time to be. */
static bool would_fail_now(struct qp *qp)
{
	const struct send_wqe *newest = work_send_wqe(&qp->transport, work_outstanding(qp) - 1);
	const struct qp *peer = qp_peer(qp);
	const struct rq_ring *ring;
	struct address address;
	uint32_t needed = 0;
	uint64_t word;

	if (!newest || qp_state(qp) != IBV_QPS_RTS)
		return false;
	if (qp->transport.type == IBV_QPT_UD) {
		address = address_from(qp, &newest->ud.av);
		peer = takes_receive(newest) ? qp_reached(qp, &address, newest->ud.qpn) : NULL;
	}
	if (!peer || peer->domain)
		return false;
	if (qp_state(peer) < IBV_QPS_RTR)
		return true;
	if (qp->transport.type == IBV_QPT_RC ? qp->transport.attr.rnr_retry == RNR_RETRY_FOREVER
					     : qp_adapters(qp)->fabric->profile.behaviour.waits)
		return false;
	for (uint32_t n = 0; n < work_outstanding(qp); n++)
		needed += takes_receive(work_send_wqe(&qp->transport, n));
	ring = qp_receive_ring(peer);
	return needed &&
	       (!ring->shape.slots || !rq_peek(ring, ring->shared->taken + needed - 1, &word));
}

static void hold(struct qp *qp)
{
	struct process_checks *process = checks_of_process(qp->object.owner);
	uint32_t before = qp->engine->visible;

	work_refresh(qp);
	if (qp->engine->visible == before)
		return;
	work_send_wqe(&qp->transport, work_outstanding(qp) - 1);
	if (checks_of(qp)->held)
		return;
	checks_of(qp)->held = true;
	checks_of(qp)->first_held = before;
	g_ptr_array_add(process->held, qp);
	if (!timer_running(&process->release))
		timer_start_after(&process->release, HOLD);
}

static void posted(struct verb *verb)
{
	struct srq *srq = verb->object->kind == OBJECT_SRQ ? (struct srq *)verb->object : NULL;
	struct qp *qp = srq ? NULL : (struct qp *)verb->object;
	uint64_t site = verb->request.site;

	if (qp && verb->request.posted.sends) {
		checks_of(qp)->known_retired = verb->request.posted.retired;
		hold(qp);
		check_cq_size(qp->send_cq, site);
		if (would_fail_now(qp)) {
			check_release(verb->owner);
			engines_catch_up(verb->adapters);
		}
	} else if (qp ? qp->recv_cq != NULL : srq->object.users || srq->domain) {
		check_cq_size(qp ? qp->recv_cq : srq->cq, site);
	}
}

static bool names_key(const struct ibv_sge *sge, unsigned int count, uint32_t key)
{
	for (unsigned int i = 0; i < count; i++)
		if (sge[i].lkey == key && sge[i].length)
			return true;
	return false;
}

static bool begin_in_use(struct story *story, const struct region *region, const struct qp *qp,
			 uint64_t site)
{
	if (!finding_begin(story, region->object.owner->client, "region_in_use", site,
			   qp_number(qp)))
		return false;
	story_add(story, "the region with lkey 0x%x", region->grant.key);
	story_add_site(story, ", registered at ", region->object.owner, region->record->made_site);
	story_add(story, ", is deregistered");
	story_add_site(story, " at ", region->object.owner, site);
	story_add(story, " while ");
	return true;
}

static void end_in_use(struct story *story, const struct qp *qp)
{
	story_add(story, " on ");
	story_add_qp(story, qp);
	story_add(
		story,
		" still uses it: wait for the completion, or first move the QP to ERR or destroy it");
	story_end(story);
}

static void check_sends(const struct region *region, struct qp *qp, uint64_t site)
{
	struct story story;

	for (uint32_t n = 0; n < work_outstanding(qp); n++) {
		const struct send_wqe *wqe = work_send_wqe(&qp->transport, n);

		if (names_key(wqe->sge, wqe->num_sge, region->grant.key) &&
		    begin_in_use(&story, region, qp, site)) {
			story_add_request(&story, qp, wqe);
			end_in_use(&story, qp);
		}
	}
}

static void check_receives(const struct region *region, struct qp *qp, uint64_t site)
{
	const struct rq_ring *ring = qp_receive_ring(qp);
	uint32_t count = count_receives(ring, qp->srq ? &object_notes(&qp->srq->object)->receives
						      : &checks_of(qp)->receives);
	struct recv_wqe wqe;
	struct story story;

	for (uint32_t i = 0; i < count; i++) {
		rq_copy_wqe(ring, rq_slot(ring, *rq_room(ring, ring->shared->taken + i)), &wqe);
		if (names_key(wqe.sge, wqe.num_sge, region->grant.key) &&
		    begin_in_use(&story, region, qp, site)) {
			story_add(&story, "a receive (wr_id %" PRIu64, wqe.wr_id);
			story_add_site(&story, ", posted at ", region->object.owner, wqe.site);
			story_add(&story, ")");
			end_in_use(&story, qp);
		}
	}
}

void check_region_is_unused(struct region *region, uint64_t site)
{
	for (GList *link = region->object.context->objects[OBJECT_QP].head; link;
	     link = link->next) {
		struct qp *qp = link->data;

		if (qp_state(qp) < IBV_QPS_RTR || qp_state(qp) == IBV_QPS_ERR)
			continue;
		check_sends(region, qp, site);
		check_receives(region, qp, site);
	}
}

const struct trace_hooks check_queues_hooks = {
	.posted = posted,
	.request_fetched = request_fetched,
	.request_succeeded = request_succeeded,
	.qp_modified = qp_modified,
	.qp_freed = forget_qp,
};
