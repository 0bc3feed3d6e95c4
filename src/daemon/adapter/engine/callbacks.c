/* Ties the engines to what they call: queues, memory, the link, and those who watch. */
#include "daemon/adapter/engine/access.h"
#include "daemon/adapter/engine/completion.h"
#include "daemon/adapter/engine/egress.h"
#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/engine/failure.h"
#include "daemon/adapter/engine/ingress.h"
#include "daemon/adapter/engine/work.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/shortcut/gate.h"

static void on_event(struct transport *transport, enum ibv_event_type event,
		     enum transport_cause cause, const struct packet *packet)
{
	struct qp *qp = qp_of(transport);

	completions_release(qp_adapters(qp));
	if (event == IBV_EVENT_PATH_MIG)
		gates_close(qp);
	qp_raise(qp, event);
	TRACE(qp_adapters(qp), qp_event, qp, event, cause, packet,
	      qp_adapters(qp)->engines->sender);
}

static void on_state_changed(struct transport *transport, enum transport_cause cause)
{
	struct qp *qp = qp_of(transport);

	completions_release(qp_adapters(qp));
	memory_land_held(qp);
	TRACE(qp_adapters(qp), qp_state_changed, qp, cause);
	qp_publish_state(qp);
}

static void on_note(struct transport *transport, enum transport_note note,
		    enum transport_cause cause, const struct packet *packet)
{
	struct qp *qp = qp_of(transport);

	if (note == NOTE_DROP && cause == CAUSE_WRONG_QKEY)
		subnet_port_count(qp_port(qp)->subnet, COUNTER_QKEY_VIOLATIONS);
	TRACE(qp_adapters(qp), engine_noted, qp, note, cause, packet,
	      qp_adapters(qp)->engines->sender);
}

static const struct transport_ops ops = {
	.send_wqe = work_send_wqe,
	.retire_send = work_retire_send,
	.select_srq = work_select_srq,
	.take_receive = work_take_receive,
	.complete_receive = work_complete_receive,
	.check = access_check,
	.read = access_read,
	.write = access_write,
	.atomic = access_atomic,
	.flush = access_flush,
	.local_operation = access_local_operation,
	.invalidate = access_invalidate,
	.transmit = egress_transmit,
	.event = on_event,
	.state_changed = on_state_changed,
	.note = on_note,
};

static struct adapters *adapters_of(struct link_listener *listener)
{
	return container_of(listener, struct engines, listener)->adapters;
}

static void on_frame(struct link_listener *listener, const struct frame *frame)
{
	ingress_deliver(adapters_of(listener), frame);
}

static void on_wake(struct link_listener *listener)
{
	engines_drain_soon(adapters_of(listener));
}

static void on_routes_changed(struct link_listener *listener)
{
	gates_close_all(adapters_of(listener));
}

void engines_start(struct adapters *adapters)
{
	struct engines *engines = g_new0(struct engines, 1);

	engines->adapters = adapters;
	engines->listener = (struct link_listener){ on_frame, on_wake, on_routes_changed };
	engines->shared.ops = &ops;
	engines->shared.roce = fabric_is_roce(adapters->fabric);
	engines->shared.weak_ordering = adapters->fabric->options.weak_ordering;
	engines->shared.profile = &adapters->fabric->profile;
	engines_init_turns(engines);
	completions_start(engines);
	link_add_listener(adapters->link, &engines->listener);
	adapters->engines = engines;
}

void engines_stop(struct adapters *adapters)
{
	link_unplug(adapters->link, &adapters->engines->listener);
	task_cancel(&adapters->engines->serving);
	timer_stop(&adapters->engines->pause_end);
	g_array_unref(adapters->engines->completions);
	g_clear_pointer(&adapters->engines, g_free);
}

void engine_add_qp(struct qp *qp, enum ibv_qp_type type, uint32_t qpn)
{
	qp->engine = g_new0(struct qp_engine, 1);
	qp->engine->qp = qp;
	engine_init_turns(qp);
	transport_init(&qp->transport, &qp_adapters(qp)->engines->shared, type, qpn,
		       qp->srq || qp->domain);
}

void engine_remove_qp(struct qp *qp)
{
	engine_forget_turns(qp);
	g_free(qp->engine->wqes);
	g_free(qp->engine->receive);
	g_clear_pointer(&qp->engine, g_free);
}
