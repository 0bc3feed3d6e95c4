/* Runs the QPs' engines: in turn, a burst each, with every packet delivered before the next. */
#include "daemon/adapter/explain.h"
#include "daemon/adapter/memory.h"
#include "daemon/adapter/network.h"
#include "daemon/adapter/region.h"
#include "daemon/wire/wire.h"

/* Sockets, MADs and timers get a look at least this often. */
#define SLICE (200 * MICROSECOND)

static GQueue ready;
static GQueue touched;

static void on_event(struct transport *transport, enum ibv_event_type event,
		     enum transport_cause cause, const struct packet *packet)
{
	qp_raise(qp_of(transport), event);
	explain_qp_event(qp_of(transport), event, cause, packet);
}

static void on_state_changed(struct transport *transport, enum transport_cause cause)
{
	placement_finish(qp_of(transport));
	qp_of(transport)->error_cause = cause;
	qp_publish_state(qp_of(transport));
}

static void on_note(struct transport *transport, enum transport_note note,
		    enum transport_cause cause, const struct packet *packet)
{
	explain_note(qp_of(transport), note, cause, packet);
}

static const struct transport_ops ops = {
	.send_wqe = work_send_wqe,
	.retire_send = work_retire_send,
	.select_srq = work_select_srq,
	.take_receive = work_take_receive,
	.complete_receive = work_complete_receive,
	.check = memory_check,
	.read = memory_read,
	.write = memory_write,
	.atomic = memory_atomic,
	.flush = stage_flush,
	.local_operation = region_local_operation,
	.invalidate = region_invalidate,
	.transmit = network_transmit,
	.event = on_event,
	.state_changed = on_state_changed,
	.note = on_note,
};

struct transport_shared *engine_shared(void)
{
	static struct transport_shared shared;

	shared.ops = &ops;
	shared.roce = fabric_is_roce();
	shared.weak_ordering = fabric.options.weak_ordering;
	return &shared;
}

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

/* A packet that is only waiting its turn, at either end, has not been lost. */
static bool answer_is_coming(struct qp *qp)
{
	struct qp *peer = network_peer(qp);

	return (transport_ready(&qp->transport) && !transport_requester_idle(&qp->transport) &&
		transport_responder_idle(&qp->transport)) ||
	       (peer && transport_ready(&peer->transport) &&
		!transport_responder_idle(&peer->transport));
}

static void take_turn(struct qp *qp)
{
	uint64_t now = clock_now();

	work_refresh(qp);
	if (transport_deadline(&qp->transport) <= now && answer_is_coming(qp))
		transport_restart_timeout(&qp->transport, now);
	transport_run(&qp->transport, now, TRANSPORT_BURST);
	engine_touch(qp);
	engine_settle();
}

static void serve(struct task *task)
{
	uint64_t end = adapter_clock() + SLICE;
	struct qp *qp;

	engine_settle();
	while (!wire_is_full() && (qp = g_queue_peek_head(&ready))) {
		dequeue(&ready, &qp->ready);
		take_turn(qp);
		if (ready.length && adapter_clock() > end) {
			task_schedule(task);
			return;
		}
	}
	task_cancel(task);
}

static struct task serving = { .run = serve };

void engine_catch_up(void)
{
	if (ready.length)
		serve(&serving);
}

bool engine_is_idle(void)
{
	return !ready.length;
}

void engine_nudge(void)
{
	task_schedule(&serving);
}

void adapter_resume(void)
{
	engine_nudge();
}

void engine_wake(struct qp *qp)
{
	enqueue(&ready, &qp->ready, qp);
	engine_nudge();
}

void engine_touch(struct qp *qp)
{
	enqueue(&touched, &qp->touched, qp);
}

static void on_timer(struct timer *timer)
{
	engine_wake(container_of(timer, struct qp, timer));
}

/* The gate is right before the poster can find its queue empty. */
static void bring_up_to_date(struct qp *qp)
{
	gate_review(qp);
	if (qp->block && qp->rings.shared->consumed != qp->retired)
		atomic_store_explicit(&qp->rings.shared->consumed, qp->retired,
				      memory_order_release);
	qp->timer.fire = on_timer;
	timer_start(&qp->timer, transport_deadline(&qp->transport));
	if (transport_ready(&qp->transport))
		engine_wake(qp);
}

void engine_settle(void)
{
	struct qp *qp;

	network_drain();
	memory_settle();
	while ((qp = g_queue_peek_head(&touched))) {
		dequeue(&touched, &qp->touched);
		bring_up_to_date(qp);
	}
}

void engine_forget(struct qp *qp)
{
	dequeue(&ready, &qp->ready);
	dequeue(&touched, &qp->touched);
	timer_stop(&qp->timer);
}
