#include "daemon/adapter/engine/timeouts.h"
#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/objects/peer.h"

/*
 * No packet is under way during a survey, so a request that waits for its answer has lost it,
 * unless the peer is holding it back. A retry fails as well unless a program does something first:
 * connects the peer, or posts a receive there.
 */
static enum timeout_outlook outlook_of(const struct qp *qp)
{
	const struct qp *peer = qp_peer(qp);

	if (!peer)
		return TIMEOUT_CERTAIN;

	bool holds_answer = peer->engine->waiting_ack || transport_owes_responses(&peer->transport);
	bool needs_program =
		transport_awaits_receive(&qp->transport) || qp_state(peer) < IBV_QPS_RTR;

	return holds_answer || (needs_program && peer->adapter->device->host->state == HOST_RUNNING)
		       ? TIMEOUT_UNCERTAIN
		       : TIMEOUT_CERTAIN;
}

static void survey_qp(struct qp *qp, struct timeouts *timeouts)
{
	struct transport *transport = &qp->transport;
	uint64_t failure = transport_failure_time(transport);

	if (failure == TRANSPORT_NEVER)
		return;
	transport_shorten_wait(
		transport, timeouts_note(timeouts, (struct timeout){ outlook_of(qp), qp,
								     transport_deadline(transport),
								     failure }));
	if (timeouts->skip)
		timer_start(&qp->engine->timer, transport_deadline(transport));
}

void engines_survey_timeouts(struct fabric *fabric, struct timeouts *timeouts)
{
	for (unsigned int i = 0; i < fabric->device_count; i++) {
		const struct adapter *adapter = fabric->devices[i].adapter;
		g_autoptr(GList) qps = adapter ? g_hash_table_get_values(adapter->qps) : NULL;

		for (GList *link = qps; link; link = link->next)
			survey_qp(link->data, timeouts);
	}
}
