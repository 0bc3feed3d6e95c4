#include "daemon/adapter/engine/egress.h"
#include "daemon/adapter/engine/access.h"
#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/objects/address.h"

/*
 * An ACK says that bytes have landed, so it waits for any that weak ordering holds back. Only the
 * latest is kept, since it acknowledges all before it. Any other response has the bytes land now.
 * Returns whether the packet has been kept.
 */
static bool keep_ack(struct qp *qp, const struct packet *packet)
{
	if (!memory_holds_back(qp) || !(opcode_traits(packet->opcode) & IS_RESPONSE))
		return false;
	if ((packet->opcode & OP_MASK) != OP_ACK || packet->syndrome != AETH_ACK) {
		memory_land_held(qp);
		return false;
	}
	g_free(qp->engine->waiting_ack);
	qp->engine->waiting_ack = g_memdup2(packet, sizeof(*packet));
	return true;
}

void egress_transmit(struct transport *transport, struct packet *packet,
		     const struct ibv_ah_attr *av)
{
	struct qp *qp = qp_of(transport);
	const struct process *owner = qp_owner(qp);

	/* A dead process's QPs are about to go, and must not send a NAK for its lost memory. */
	if ((owner && owner->dying) || keep_ack(qp, packet))
		return;
	packet->address = address_from(qp, av);
	packet->pkey = qp_pkey(qp);
	link_send(qp_adapters(qp)->link, qp_port(qp)->subnet, packet,
		  access_lends(transport, packet->payload));
}

void egress_release_ack(struct qp *qp)
{
	g_autofree struct packet *ack = g_steal_pointer(&qp->engine->waiting_ack);

	if (!ack)
		return;
	ack->rearmed = transport_is_rearmed(&qp->transport);
	egress_transmit(&qp->transport, ack, &qp->transport.attr.ah_attr);
	engines_drain_soon(qp_adapters(qp));
}
