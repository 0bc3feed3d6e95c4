/* Executes READs and atomics, remembers them for retries, and sends every answer in its order. */
#include "transport/internal.h"

/* Age 0 is the oldest. */
static struct response *response_at(struct responder *responder, unsigned int age)
{
	return &responder->responses[(responder->oldest + age) % LIMIT_RD_ATOMIC];
}

static bool is_owed(const struct response *response)
{
	return response->sent < response->packets;
}

void response_acknowledge(struct transport *transport, uint8_t syndrome, uint32_t psn)
{
	struct responder *responder = &transport->responder;

	if (!responder->owed) {
		struct packet packet = {
			.opcode = OP_ACK, .psn = psn, .syndrome = syndrome, .msn = responder->msn
		};

		transmit_to_peer(transport, &packet);
		return;
	}
	/* A NAK that waits acknowledges as much as an ACK for a duplicate would, and says more. */
	if (responder->ack.waiting && responder->nak_sent && syndrome == AETH_ACK)
		return;
	responder->ack.waiting = true;
	responder->ack.syndrome = syndrome;
	responder->ack.psn = psn;
}

static void mark_sent(struct responder *responder, struct response *response, uint32_t packets)
{
	response->sent += packets;
	if (!is_owed(response)) {
		response->answered = true;
		responder->owed--;
	}
}

static void send_atomic_ack(struct transport *transport, struct response *response)
{
	struct packet packet = {
		.opcode = OP_ATOMIC_ACK,
		.psn = response->psn,
		.syndrome = AETH_ACK,
		.msn = response->msn,
		.original = response->original,
	};

	transmit_to_peer(transport, &packet);
	mark_sent(&transport->responder, response, 1);
}

static struct memory_ref read_ref(uint64_t address, uint32_t length, uint32_t rkey)
{
	return (struct memory_ref){
		.address = address,
		.length = length,
		.key = rkey,
		.access = IBV_ACCESS_REMOTE_READ,
		.remote = true,
	};
}

/* The memory was there when the request came, and is gone now. */
static void fail_read(struct transport *transport, struct response *response,
		      const struct memory_ref *ref)
{
	struct packet request = {
		.opcode = transport_service(transport) | OP_READ_REQUEST,
		.destination_qp = transport->qpn,
		.psn = psn_add(response->psn, response->sent),
		.remote_address = ref->address,
		.rkey = ref->key,
		.dma_length = ref->length,
	};
	struct packet nak = {
		.opcode = OP_ACK,
		.psn = request.psn,
		.syndrome = AETH_NAK_REMOTE_ACCESS,
		.msn = response->msn,
	};

	if (!response->answered) {
		responder_fail(transport, CAUSE_REMOTE_MEMORY, &request);
		return;
	}
	/* This may be a stray copy of a READ that has completed, which must not end the QP. */
	note(transport, NOTE_NAK_SENT, CAUSE_REMOTE_MEMORY, &request);
	transmit_to_peer(transport, &nak);
	mark_sent(&transport->responder, response, response->packets - response->sent);
}

static uint8_t read_operation(const struct response *response, uint32_t index)
{
	bool last = index + 1 == response->packets;

	if (index == response->start)
		return last ? OP_READ_RESPONSE_ONLY : OP_READ_RESPONSE_FIRST;
	return last ? OP_READ_RESPONSE_LAST : OP_READ_RESPONSE_MIDDLE;
}

/* Returns the number of bytes sent. */
static uint32_t send_read_burst(struct transport *transport, struct response *response,
				int64_t budget)
{
	uint8_t *scratch = transport->shared->scratch;
	uint32_t mtu = transport_mtu(transport);
	uint32_t packets = smaller(response->packets - response->sent, burst_packets(budget, mtu));
	uint32_t offset = response->sent * mtu;
	struct memory_ref ref =
		read_ref(response->address + offset,
			 smaller(packets * mtu, response->length - offset), response->rkey);

	if ((transport->type == IBV_QPT_XRC_RECV &&
	     ops(transport)->select_srq(transport, response->srqn)) ||
	    (ref.length && ops(transport)->read(transport, &ref, scratch))) {
		fail_read(transport, response, &ref);
		return 0;
	}
	for (uint32_t i = 0; i < packets; i++) {
		struct packet packet = {
			.opcode = read_operation(response, response->sent + i),
			.psn = psn_add(response->psn, response->sent + i),
			.syndrome = AETH_ACK,
			.msn = response->msn,
			.length = smaller(mtu, ref.length - i * mtu),
			.payload = scratch + i * mtu,
		};

		transmit_to_peer(transport, &packet);
	}
	mark_sent(&transport->responder, response, packets);
	return ref.length;
}

int64_t response_run(struct transport *transport, int64_t budget)
{
	struct responder *responder = &transport->responder;

	for (unsigned int age = 0; responder->owed && budget > 0;) {
		struct response *response = response_at(responder, age);

		if (!is_owed(response)) {
			age++;
			continue;
		}
		if (response->atomic)
			send_atomic_ack(transport, response);
		else
			budget -= send_read_burst(transport, response, budget);
		budget -= PACKET_COST;
	}
	if (responder->owed)
		return budget;
	if (responder->failure.cause) {
		struct packet packet = responder->failure.packet;

		responder_fail(transport, responder->failure.cause, &packet);
	} else if (responder->ack.waiting) {
		responder->ack.waiting = false;
		response_acknowledge(transport, responder->ack.syndrome, responder->ack.psn);
	}
	return budget;
}

static enum transport_cause check_read(struct transport *transport, const struct packet *packet)
{
	struct memory_ref ref = read_ref(packet->remote_address, packet->dma_length, packet->rkey);

	if (ref.length > LIMIT_MESSAGE)
		return CAUSE_BAD_PACKET_LENGTH;
	/* An empty READ has neither its key nor its address checked. */
	return ref.length && ops(transport)->check(transport, &ref) ? CAUSE_REMOTE_MEMORY
								    : CAUSE_NONE;
}

static enum transport_cause execute_atomic(struct transport *transport, const struct packet *packet,
					   uint64_t *original)
{
	const uint64_t *compare =
		(packet->opcode & OP_MASK) == OP_COMPARE_SWAP ? &packet->compare : NULL;
	struct memory_ref ref = {
		.address = packet->remote_address,
		.length = sizeof(*original),
		.key = packet->rkey,
		.access = IBV_ACCESS_REMOTE_ATOMIC,
		.remote = true,
	};

	if (ref.address % ref.length)
		return CAUSE_MISALIGNED;
	if (ops(transport)->atomic(transport, &ref, compare, packet->swap_add, original))
		return CAUSE_REMOTE_MEMORY;
	return CAUSE_NONE;
}

/* A repeated answer does not count: the requester may have had the first, and moved on. */
static unsigned int count_unanswered(const struct responder *responder)
{
	unsigned int count = 0;

	for (unsigned int i = 0; responder->owed && i < LIMIT_RD_ATOMIC; i++)
		count += responder->responses[i].packets && !responder->responses[i].answered;
	return count;
}

enum transport_cause response_accept(struct transport *transport, const struct packet *packet,
				     uint64_t now)
{
	struct responder *responder = &transport->responder;
	struct response *entry = response_at(responder, 0);
	bool atomic = opcode_traits(packet->opcode) & IS_ATOMIC;
	struct response response = {
		.address = packet->remote_address,
		.rkey = packet->rkey,
		.srqn = responder->srqn,
		.length = atomic ? 0 : packet->dma_length,
		.psn = packet->psn,
		.msn = psn_add(responder->msn, 1),
		.atomic = atomic,
	};

	if (!(transport->attr.qp_access_flags &
	      (atomic ? IBV_ACCESS_REMOTE_ATOMIC : IBV_ACCESS_REMOTE_READ)))
		return CAUSE_QP_ACCESS;
	if (count_unanswered(responder) >= transport->attr.max_dest_rd_atomic)
		return CAUSE_TOO_MANY_READS;

	enum transport_cause cause = atomic ? execute_atomic(transport, packet, &response.original)
					    : check_read(transport, packet);

	if (cause)
		return cause;
	response.packets = psn_count(response.length, transport_mtu(transport));
	responder->psn = psn_add(packet->psn, response.packets);
	responder->msn = response.msn;
	responder->ack.waiting = false; /* the response acknowledges all before it */
	if (!atomic && !responder->owed && transport->shared->weak_ordering)
		responder->paused_until = now + WEAK_DELAY_NS;
	responder->owed += !is_owed(entry);
	responder->oldest = (responder->oldest + 1) % LIMIT_RD_ATOMIC;
	*entry = response;
	if (atomic && responder->owed == 1)
		send_atomic_ack(transport, entry);
	return CAUSE_NONE;
}

/* A repeated READ asks for the rest of the first, from its packet `index` on. */
static bool is_repeat(const struct response *response, const struct packet *packet, uint32_t index,
		      uint32_t mtu)
{
	bool atomic = opcode_traits(packet->opcode) & IS_ATOMIC;

	if (index >= response->packets || atomic != response->atomic ||
	    packet->rkey != response->rkey)
		return false;
	return packet->remote_address == response->address + (uint64_t)index * mtu &&
	       (atomic || packet->dma_length == response->length - index * mtu);
}

bool response_repeat(struct transport *transport, const struct packet *packet)
{
	struct responder *responder = &transport->responder;

	for (unsigned int age = LIMIT_RD_ATOMIC; age-- > 0;) {
		struct response *response = response_at(responder, age);
		uint32_t index = psn_distance(response->psn, packet->psn);

		if (!is_repeat(response, packet, index, transport_mtu(transport)))
			continue;
		responder->owed += !is_owed(response);
		if (index < response->sent)
			response->start = response->sent = index;
		return true;
	}
	return false;
}
