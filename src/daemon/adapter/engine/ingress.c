#include "daemon/adapter/engine/ingress.h"
#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/objects/group.h"
#include "daemon/adapter/objects/peer.h"
#include "daemon/adapter/shortcut/gate.h"

/*
 * The least ACK timeout, as an exponent, while the peer has not reached RTR. As on ConnectX, a
 * program then does not fail because its peer is slow to connect.
 */
enum {
	UNREADY_TIMEOUT = 16
};

struct arrival {
	struct adapters *adapters;
	struct subnet_port *port;
	const struct packet *packet;
	struct qp *sender; /* NULL if it is outside the fabric, or has gone */
};

static void drop(const struct arrival *arrival, const struct qp *qp, const char *cause,
		 const char *text)
{
	TRACE(arrival->adapters, packet_dropped, arrival->adapters, arrival->port, qp,
	      arrival->packet, arrival->sender, cause, text);
}

static void to_management(const struct arrival *arrival)
{
	const struct packet *packet = arrival->packet;
	struct mad_packet mad = { packet->address, packet->pkey, packet->source_qp, 1,
				  packet->qkey };

	if (packet->opcode != OPCODE_UD_SEND || packet->length != MAD_SIZE) {
		drop(arrival, NULL, "bad_mad", "QP1 takes only UD SENDs of 256 bytes");
		return;
	}
	memcpy(mad.data, packet->payload, MAD_SIZE);
	mad_packet_deliver(arrival->port, &mad);
}

static void set_timeout_floor(struct qp *sender, bool on)
{
	if (!sender || sender->engine->timeout_floor == on)
		return;
	sender->engine->timeout_floor = on;
	transport_set_timeout_floor(&sender->transport, on ? UNREADY_TIMEOUT : 0);
	engine_touch(sender);
}

static bool passes_pkey(const struct arrival *arrival, const struct qp *qp, uint16_t pkey_index)
{
	if (pkey_match(arrival->packet->pkey, arrival->port->pkeys[pkey_index]))
		return true;
	subnet_port_count(arrival->port, COUNTER_PKEY_VIOLATIONS);
	drop(arrival, qp, "wrong_pkey", "the packet's P_Key does not match the QP's");
	return false;
}

static bool passes_alternate_checks(const struct arrival *arrival, struct qp *qp)
{
	if (address_is_alternate(qp, &arrival->packet->address, arrival->port))
		return passes_pkey(arrival, qp, qp->transport.attr.alt_pkey_index);
	transport_refuse_migration(&qp->transport, arrival->packet);
	return false;
}

static bool passes_checks(const struct arrival *arrival, struct qp *qp)
{
	const struct packet *packet = arrival->packet;

	if (transport_asked_to_migrate(&qp->transport, packet))
		return passes_alternate_checks(arrival, qp);
	if (qp_port(qp) != port_of(arrival->port)) {
		drop(arrival, qp, "wrong_port", "the QP is on another port");
	} else if (!passes_pkey(arrival, qp, qp->transport.attr.pkey_index)) {
		return false;
	} else if (qp->transport.type != IBV_QPT_UD && !address_is_peer(qp, &packet->address)) {
		drop(arrival, qp, "wrong_source",
		     adapter_is_roce(qp->adapter) ? "the QP is connected to another GID"
						  : "the QP is connected to another LID");
	} else {
		return true;
	}
	return false;
}

/* Data starts no timer, so a burst of it is spared a look at the clock for each packet. */
static uint64_t time_of(struct loop *loop, const struct packet *packet)
{
	return opcode_traits(packet->opcode) & (IS_SEND | IS_WRITE) ? clock_recent(loop)
								    : clock_now(loop);
}

static void to_engine(const struct arrival *arrival, struct qp *qp)
{
	if (qp->transport.type != IBV_QPT_UD && !qp->engine->touched.data)
		gates_harvest(qp);
	transport_input(&qp->transport, arrival->packet,
			time_of(arrival->adapters->loop, arrival->packet));
	engine_touch(qp);
}

static void to_qp(const struct arrival *arrival, struct qp *qp)
{
	bool ready = qp && qp_state(qp) >= IBV_QPS_RTR;

	set_timeout_floor(arrival->sender,
			  qp && !ready && arrival->adapters->fabric->profile.behaviour.waits);
	if (!qp || !qp_lives(qp)) {
		drop(arrival, NULL, "no_such_qp",
		     "no QP has that number: it was destroyed, its process ended, or the number is wrong");
		return;
	}
	arrival->adapters->engines->sender = arrival->sender;
	if (!ready || qp_state(qp) == IBV_QPS_ERR || passes_checks(arrival, qp))
		to_engine(arrival, qp);
	arrival->adapters->engines->sender = NULL;
}

static void to_group(const struct arrival *arrival, const struct adapter *adapter)
{
	const struct address *address = &arrival->packet->address;
	const struct group *group = address->global ? group_find(adapter, &address->dgid) : NULL;

	for (unsigned int i = 0; group && i < group->qps->len; i++) {
		struct qp *qp = group->qps->pdata[i];

		if (qp_port(qp) == port_of(arrival->port) &&
		    !(qp == arrival->sender && qp->block_loopback))
			to_qp(arrival, qp);
	}
}

void ingress_deliver(struct adapters *adapters, const struct frame *frame)
{
	const struct packet *packet = &frame->packet;
	const struct adapter *adapter = adapter_behind(frame->destination);
	struct arrival arrival = { adapters, frame->destination, packet, frame_sender(frame) };

	if (packet->destination_qp == QPN_MULTICAST)
		to_group(&arrival, adapter);
	else if (!address_is_for(&packet->address, frame->destination))
		drop(&arrival, NULL, "wrong_gid", "the port does not have the destination GID");
	else if (packet->destination_qp == 1)
		to_management(&arrival);
	else
		to_qp(&arrival, qp_find(adapter, packet->destination_qp));
}
