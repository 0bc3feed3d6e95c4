/* Whose turn it is, and what follows a turn. */
#include "daemon/adapter/engine/completion.h"
#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/engine/work.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/objects/peer.h"
#include "daemon/adapter/shortcut/gate.h"

/* Sockets, MADs and timers get a look at least this often. */
#define SLICE (200 * MICROSECOND)
#define PAUSE (30 * MICROSECOND)

/* A link's data is set for as long as it is in its queue. */
static void enqueue(GQueue *queue, GList *link, struct qp *qp)
{
	if (link->data)
		return;
	link->data = qp;
	g_queue_push_tail_link(queue, link);
}

static void dequeue(GQueue *queue, GList *link)
{
	if (link->data)
		g_queue_unlink(queue, link);
	link->data = NULL;
}

/*
 * Whether the answer to the QP's request has only been waiting for a turn, at either end. Then no
 * packet has been lost, and an ACK timeout would be wrong.
 */
static bool answer_is_coming(struct qp *qp)
{
	struct qp *peer = qp_peer(qp);

	return (transport_ready(&qp->transport) && !transport_requester_idle(&qp->transport) &&
		transport_responder_idle(&qp->transport)) ||
	       (peer && transport_ready(&peer->transport) &&
		!transport_responder_idle(&peer->transport));
}

/*
 * Whether the peer has too few receives for the QP's messages, and entries to poll. Each time that
 * this says so, the peer must have polled some before it says so again.
 */
static bool receiver_is_behind(struct qp *qp)
{
	const struct send_wqe *first = work_send_wqe(&qp->transport, 0);
	const struct qp *peer =
		first && wr_info(first->opcode)->traits & WR_SENDS ? qp_peer(qp) : NULL;
	const struct rq_ring *ring = peer ? qp_receive_ring(peer) : NULL;
	uint32_t head;

	if (!ring || !ring->shape.slots || !peer->recv_cq ||
	    !rq_crosses(ring, ring->shared->taken, work_outstanding(qp)))
		return false;
	head = cq_position(peer->recv_cq->ring.shared->head);
	if (head == qp->engine->receivers_head || !cq_kind_at(&peer->recv_cq->ring, head))
		return false;
	qp->engine->receivers_head = head;
	return true;
}

/*
 * A receiver may be behind only because the daemon has its CPU. Its RNR NAK would then stop a
 * stream for far longer than it needs to catch up, so the sender pauses first. That changes only
 * the time, if the sender would never give up.
 */
static bool pauses(struct qp *qp)
{
	struct engines *engines = qp_adapters(qp)->engines;

	if (qp->transport.attr.rnr_retry == RNR_RETRY_FOREVER &&
	    qp_adapters(qp)->fabric->profile.behaviour.waits && receiver_is_behind(qp)) {
		if (!engines->paused.length)
			timer_start_after(&engines->pause_end, PAUSE);
		enqueue(&engines->paused, &qp->engine->paused, qp);
	}
	return qp->engine->paused.data;
}

static void end_pauses(struct timer *timer)
{
	struct engines *engines = container_of(timer, struct engines, pause_end);
	struct qp *qp;

	timer_stop(timer);
	while ((qp = g_queue_peek_head(&engines->paused))) {
		dequeue(&engines->paused, &qp->engine->paused);
		engine_wake(qp);
	}
}

static void take_turn(struct qp *qp, bool may_pause)
{
	uint64_t now = clock_now(qp_adapters(qp)->loop);

	work_refresh(qp);
	if (may_pause && pauses(qp))
		return;
	if (transport_deadline(&qp->transport) <= now && answer_is_coming(qp))
		transport_restart_timeout(&qp->transport, now);
	transport_set_long_path(&qp->transport, link_is_long(qp_adapters(qp)->link));
	transport_run(&qp->transport, now, TRANSPORT_BURST);
	engine_touch(qp);
	engines_drain(qp_adapters(qp));
}

static void give_turns(struct engines *engines, bool may_pause)
{
	uint64_t end = adapter_clock() + SLICE;
	struct qp *qp;

	engines_drain(engines->adapters);
	while (!link_is_full(engines->adapters->link) &&
	       (qp = g_queue_peek_head(&engines->ready))) {
		dequeue(&engines->ready, &qp->engine->ready);
		take_turn(qp, may_pause);
		if (engines->ready.length && adapter_clock() > end) {
			task_schedule(&engines->serving);
			return;
		}
	}
	task_cancel(&engines->serving);
}

static void serve(struct task *task)
{
	give_turns(container_of(task, struct engines, serving), true);
}

void engines_catch_up(struct adapters *adapters)
{
	end_pauses(&adapters->engines->pause_end);
	if (adapters->engines->ready.length)
		give_turns(adapters->engines, false);
}

void engines_drain_soon(struct adapters *adapters)
{
	task_schedule(&adapters->engines->serving);
}

void engine_wake(struct qp *qp)
{
	enqueue(&qp_adapters(qp)->engines->ready, &qp->engine->ready, qp);
	engines_drain_soon(qp_adapters(qp));
}

void engine_touch(struct qp *qp)
{
	enqueue(&qp_adapters(qp)->engines->touched, &qp->engine->touched, qp);
}

static void on_timer(struct timer *timer)
{
	engine_wake(container_of(timer, struct qp_engine, timer)->qp);
}

/*
 * The release orders the requests' effects and any change to the gate before `consumed`. It pairs
 * with the load in the library's queue_drains(): a poster that finds its queue empty goes on to
 * read the gate.
 */
static void bring_up_to_date(struct qp *qp)
{
	gate_review(qp);
	if (qp->block && qp->rings.shared->consumed != qp->engine->retired)
		atomic_store_explicit(&qp->rings.shared->consumed, qp->engine->retired,
				      memory_order_release);
	timer_start(&qp->engine->timer, transport_deadline(&qp->transport));
	if (transport_ready(&qp->transport))
		engine_wake(qp);
}

void engines_drain(struct adapters *adapters)
{
	GQueue *touched = &adapters->engines->touched;
	struct qp *qp;

	memory_open_batch(adapters);
	link_drain(adapters->link);
	memory_flush(adapters);
	completions_release(adapters);
	while ((qp = g_queue_peek_head(touched))) {
		dequeue(touched, &qp->engine->touched);
		bring_up_to_date(qp);
	}
}

void engines_init_turns(struct engines *engines)
{
	task_init(&engines->serving, engines->adapters->loop, serve);
	timer_init(&engines->pause_end, engines->adapters->loop, end_pauses);
}

void engine_init_turns(struct qp *qp)
{
	timer_init(&qp->engine->timer, qp_adapters(qp)->loop, on_timer);
}

void engine_forget_turns(struct qp *qp)
{
	dequeue(&qp_adapters(qp)->engines->ready, &qp->engine->ready);
	dequeue(&qp_adapters(qp)->engines->touched, &qp->engine->touched);
	dequeue(&qp_adapters(qp)->engines->paused, &qp->engine->paused);
	timer_stop(&qp->engine->timer);
}
