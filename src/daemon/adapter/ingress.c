/* What an adapter does with a packet before a QP's engine sees it. */
#include "daemon/adapter/explain.h"
#include "daemon/adapter/network.h"

/* As ConnectX firmware does, so that a peer that is slow to reach RTR fails no test. */
enum {
	UNREADY_TIMEOUT = 16
};

struct arrival {
	struct subnet_port *port;
	const struct packet *packet;
	struct qp *sender; /* NULL if it is outside the fabric, or has gone */
};

static void drop(const struct arrival *arrival, const struct qp *qp, const char *cause,
		 const char *text)
{
	explain_drop(arrival->port, qp, arrival->packet, arrival->sender, cause, text);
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
	if (!sender || sender->timeout_floor == on)
		return;
	sender->timeout_floor = on;
	transport_set_timeout_floor(&sender->transport, on ? UNREADY_TIMEOUT : 0);
	engine_touch(sender);
}

static bool passes_checks(const struct arrival *arrival, const struct qp *qp)
{
	const struct packet *packet = arrival->packet;

	if (qp_port(qp) != arrival->port) {
		drop(arrival, qp, "wrong_port", "the QP is on another port");
	} else if (!pkey_match(packet->pkey, qp_pkey(qp))) {
		subnet_port_count(arrival->port, COUNTER_PKEY_VIOLATIONS);
		drop(arrival, qp, "wrong_pkey", "the packet's P_Key does not match the QP's");
	} else if (qp->transport.type != IBV_QPT_UD && !address_is_peer(qp, &packet->address)) {
		drop(arrival, qp, "wrong_source",
		     fabric_is_roce() ? "the QP is connected to another GID"
				      : "the QP is connected to another LID");
	} else {
		return true;
	}
	return false;
}

/* Data starts no timer, so a burst of it is spared a look at the clock for each packet. */
static uint64_t time_of(const struct packet *packet)
{
	return opcode_traits(packet->opcode) & (IS_SEND | IS_WRITE) ? clock_recent() : clock_now();
}

static void to_qp(const struct arrival *arrival, struct qp *qp)
{
	bool ready = qp && qp_state(qp) >= IBV_QPS_RTR;

	set_timeout_floor(arrival->sender, qp && !ready);
	if (!qp || (qp->object.owner && !client_lives(qp->object.owner))) {
		drop(arrival, NULL, "no_such_qp",
		     "no QP has that number: it was destroyed, its process ended, or the number is wrong");
		return;
	}
	if (ready && qp_state(qp) != IBV_QPS_ERR && !passes_checks(arrival, qp))
		return;
	if (qp->transport.type != IBV_QPT_UD && !qp->touched.data)
		gates_harvest(qp);
	explain_set_sender(arrival->sender);
	transport_input(&qp->transport, arrival->packet, time_of(arrival->packet));
	explain_set_sender(NULL);
	engine_touch(qp);
}

static void to_group(const struct arrival *arrival, const struct adapter *adapter)
{
	const struct address *address = &arrival->packet->address;
	const GPtrArray *members =
		address->global ? multicast_members(adapter, &address->dgid) : NULL;

	for (unsigned int i = 0; members && i < members->len; i++) {
		struct qp *qp = members->pdata[i];

		if (qp_port(qp) == arrival->port && !(qp == arrival->sender && qp->block_loopback))
			to_qp(arrival, qp);
	}
}

void ingress_deliver(struct subnet_port *port, const struct packet *packet,
		     struct subnet_port *source)
{
	const struct host *host = host_of_port(port);
	const struct adapter *adapter = host ? host->adapter : NULL;
	struct arrival arrival = { port, packet, source ? sender_of(source, packet) : NULL };

	if (packet->destination_qp == QPN_MULTICAST)
		to_group(&arrival, adapter);
	else if (!address_is_for(&packet->address, port))
		drop(&arrival, NULL, "wrong_gid", "the port does not have the destination GID");
	else if (packet->destination_qp == 1)
		to_management(&arrival);
	else
		to_qp(&arrival, qp_find(adapter, packet->destination_qp));
}
