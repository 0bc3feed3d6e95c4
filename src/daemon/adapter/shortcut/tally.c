#include "daemon/adapter/shortcut/tally.h"
#include "daemon/adapter/objects/address.h"
#include "proto/frame.h"

static struct tally_seen take_difference(const struct tally *tally, struct tally_seen *seen)
{
	struct tally_seen now = { tally->psns, tally->messages, tally->bytes };
	struct tally_seen more = { now.psns - seen->psns, now.messages - seen->messages,
				   now.bytes - seen->bytes };

	*seen = now;
	return more;
}

/*
 * Every packet is taken to have the headers of a plain SEND. A harvest may come between a poster's
 * counts of one message, and so find its bytes without its packets.
 */
static void count_on_ports(const struct qp *from, const struct address *address, uint64_t packets,
			   uint64_t payload)
{
	enum ibv_qp_type type = from->transport.type;
	uint8_t service = type == IBV_QPT_XRC_SEND ? SERVICE_XRC : SERVICE_RC;
	struct packet packet = {
		.address = *address,
		.opcode = type == IBV_QPT_UD ? OPCODE_UD_SEND : service | OP_SEND_ONLY,
	};

	if (packets || payload)
		subnet_route(
			qp_port(from)->subnet, address, qp_pkey(from),
			(struct subnet_traffic){
				packets,
				payload + packets * frame_size(&packet,
							       adapter_is_roce(from->adapter)) });
}

void gate_harvest(struct gate *gate)
{
	struct qp *from = gate->from;
	struct qp *to = gate->to;
	struct tally_seen pushed = take_difference(&gate->shared->pushed, &gate->pushed);
	struct tally_seen pulled = take_difference(&gate->shared->pulled, &gate->pulled);
	uint64_t messages = pushed.messages + pulled.messages;
	uint64_t psns = pushed.psns + pulled.psns;
	struct address back;

	if (!(psns | messages | pushed.bytes | pulled.bytes) || !qp_port(from))
		return;
	/*
	 * A poster counts messages only while its send queue is empty, so a tally that has moved
	 * while the engine has work means that the process has corrupted it.
	 */
	if (transport_requester_idle(&from->transport))
		transport_advance_requester(&from->transport, psns);
	if (to && to->transport.type != IBV_QPT_UD)
		transport_advance_responder(&to->transport, psns, messages);
	/* As the engine would have selected it. That does so anew for each packet. */
	if (to && to->domain)
		to->srq = gate->xrc_srq;
	TRACE(qp_adapters(from), shortcut_carried, from, messages, pushed.bytes + pulled.bytes);
	TRACE(qp_adapters(from), data_moved, to, from);
	count_on_ports(from, &gate->address, pushed.psns + pulled.messages, pushed.bytes);
	if (to && (to->transport.type == IBV_QPT_RC || to->domain)) {
		back = address_of_peer(to);
		count_on_ports(to, &back, pushed.messages + pulled.psns, pulled.bytes);
	}
}
