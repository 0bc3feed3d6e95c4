/* Turns send WQEs into packets. */
#include "transport/internal.h"

enum {
	DEFAULT_WINDOW = 1024,
	LONG_PATH_WINDOW = 32 * 1024,
	/*
	 * Keeps all that is outstanding within half of the PSNs, even for 2 GiB at the least MTU.
	 */
	DEFAULT_READ_PART = PSN_HALF / 2,
};

/* The WQE at the cursor, and what is left of this turn. */
struct turn {
	const struct send_wqe *wqe;
	unsigned int traits; /* enum wr_trait */
	uint64_t length;
	uint64_t end; /* the position after the WQE */
	uint32_t mtu;
	uint64_t now;
	int64_t budget;
};

void requester_reset(struct requester *requester)
{
	*requester = (struct requester){
		.window = DEFAULT_WINDOW,
		.window_limit = DEFAULT_WINDOW,
		.read_part = DEFAULT_READ_PART,
	};
}

void transport_set_window(struct transport *transport, uint32_t packets)
{
	struct requester *requester = &transport->requester;

	requester->window = requester->window_limit = packets;
	requester->read_part = (packets + 1) / 2;
	requester->probing_allowed = true;
}

void transport_set_long_path(struct transport *transport, bool long_path)
{
	transport->requester.long_path = long_path;
}

/* How many more packets the WQE may send before an answer comes. */
static uint64_t room_for(const struct requester *requester, const struct turn *turn)
{
	bool widened = requester->long_path && !requester->probing_allowed &&
		       requester->window == requester->window_limit &&
		       !(turn->traits & (WR_READS | WR_ATOMIC));
	uint64_t window = widened ? LONG_PATH_WINDOW : requester->window;

	return window - smaller(window, requester->next - requester->acked);
}

void requester_rewind(struct requester *requester)
{
	requester->next = requester->acked;
	requester->cursor = 0;
	requester->cursor_start = requester->head;
	requester->reads = requester->atomics = 0;
}

void requester_start(struct requester *requester, uint64_t position)
{
	requester->head = requester->acked = requester->unsent = position;
	requester->paused_until = 0;
	requester->retrying = requester->probed = false;
	requester_rewind(requester);
}

uint32_t wqe_psns(const struct transport *transport, const struct send_wqe *wqe)
{
	return psn_count(send_wqe_length(wqe), transport_mtu(transport));
}

/* The parts are fixed, because a repeated request must lie within one that the responder knows. */
uint64_t read_part_end(const struct requester *requester, uint64_t start, uint64_t end,
		       uint64_t position)
{
	return smaller(end,
		       position + requester->read_part - (position - start) % requester->read_part);
}

/* Completions keep their order, so a WQE fails only as the oldest. Until then it is tried again. */
static bool refuse(struct transport *transport, enum ibv_wc_status status,
		   enum transport_cause cause)
{
	if (transport->requester.cursor == 0)
		completer_fail(transport, status, cause);
	return false;
}

/* Moves the cursor over positions that have just been sent. */
static void advance(struct transport *transport, const struct turn *turn, uint64_t positions)
{
	struct requester *requester = &transport->requester;

	if (requester->next == requester->acked) {
		requester->probe_start = turn->now;
		if (!requester->probed)
			requester->timeout_start = turn->now;
	}
	requester->next += positions;
	if (requester->next > requester->unsent)
		requester->unsent = requester->next;
	if (requester->next == turn->end) {
		requester->cursor++;
		requester->cursor_start = turn->end;
	}
	if (!is_reliable(transport))
		completer_progress(transport, requester->next, turn->now);
}

static uint8_t data_operation(const struct turn *turn, bool first, bool last)
{
	unsigned int base = turn->traits & WR_SENDS ? OP_SEND_FIRST : OP_WRITE_FIRST;

	if (turn->wqe->opcode == IBV_WR_ATOMIC_WRITE)
		return OP_ATOMIC_WRITE;
	if (last && (turn->traits & WR_INVALIDATES))
		return first ? OP_SEND_ONLY_INV : OP_SEND_LAST_INV;
	/* The operations of a WRITE are numbered in the same order as those of a SEND. */
	if (!last)
		return base + (first ? OP_SEND_FIRST : OP_SEND_MIDDLE);
	if (turn->traits & WR_IMMEDIATE)
		return base + (first ? OP_SEND_ONLY_IMM : OP_SEND_LAST_IMM);
	return base + (first ? OP_SEND_ONLY : OP_SEND_LAST);
}

static void transmit_data(struct transport *transport, const struct turn *turn, uint64_t position,
			  const uint8_t *payload, bool ends_burst)
{
	const struct send_wqe *wqe = turn->wqe;
	uint64_t offset = (position - transport->requester.cursor_start) * turn->mtu;
	bool last = position + 1 == turn->end;
	struct packet packet = {
		.opcode = data_operation(turn, offset == 0, last),
		.solicited = last && (wqe->flags & IBV_SEND_SOLICITED) &&
			     (turn->traits & (WR_SENDS | WR_IMMEDIATE)),
		.ack_request = ends_burst && is_reliable(transport),
		.psn = position & PSN_MASK,
		.srqn = wqe->remote_srqn,
		.imm = wqe->imm,
		.length = smaller(turn->mtu, turn->length - offset),
		.payload = payload,
	};

	if (turn->traits & WR_WRITES) {
		packet.remote_address = wqe->remote.address;
		packet.rkey = wqe->remote.rkey;
		packet.dma_length = turn->length;
	} else if (turn->traits & WR_INVALIDATES) {
		packet.rkey = wqe->imm;
	}
	if (transport->type != IBV_QPT_UD) {
		transmit_to_peer(transport, &packet);
		return;
	}
	packet.opcode |= SERVICE_UD;
	packet.destination_qp = wqe->ud.qpn & QPN_MASK;
	packet.source_qp = transport->qpn;
	packet.qkey = wr_qkey(wqe->ud.qkey, transport->attr.qkey);
	ops(transport)->transmit(transport, &packet, &wqe->ud.av);
}

static bool send_data(struct transport *transport, struct turn *turn)
{
	struct requester *requester = &transport->requester;
	uint64_t packets = smaller(smaller(turn->end - requester->next, room_for(requester, turn)),
				   burst_packets(turn->budget, turn->mtu));
	uint64_t offset = (requester->next - requester->cursor_start) * turn->mtu;
	uint32_t length = smaller(packets * turn->mtu, turn->length - offset);
	const uint8_t *data = NULL;

	/* The responder is to see nothing of a message whose list is bad further on. */
	if (offset || length == turn->length || buffers_check(transport, turn->wqe))
		data = buffers_gather(transport, turn->wqe, offset, length);
	if (!data)
		return refuse(transport, IBV_WC_LOC_PROT_ERR, CAUSE_GATHER_FAILED);
	for (uint64_t i = 0; i < packets; i++)
		transmit_data(transport, turn, requester->next + i, data + i * turn->mtu,
			      i + 1 == packets);
	turn->budget -= length + PACKET_COST;
	advance(transport, turn, packets);
	return true;
}

static bool send_read_or_atomic(struct transport *transport, struct turn *turn)
{
	struct requester *requester = &transport->requester;
	const struct send_wqe *wqe = turn->wqe;
	uint64_t offset = (requester->next - requester->cursor_start) * turn->mtu;
	uint64_t positions =
		read_part_end(requester, requester->cursor_start, turn->end, requester->next) -
		requester->next;
	unsigned int outstanding = requester->reads + requester->atomics;
	struct packet packet = {
		.ack_request = true,
		.psn = requester->next & PSN_MASK,
		.srqn = wqe->remote_srqn,
		.remote_address = wqe->remote.address + offset,
		.rkey = wqe->remote.rkey,
	};

	/* Adapters store the logarithm of max_rd_atomic, so 0 allows one. */
	if (outstanding && outstanding >= transport->attr.max_rd_atomic)
		return false;
	if (turn->traits & WR_READS) {
		packet.opcode = OP_READ_REQUEST;
		packet.dma_length = smaller(positions * turn->mtu, turn->length - offset);
		requester->reads++;
	} else if (wqe->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		packet.opcode = OP_COMPARE_SWAP;
		packet.compare = wqe->remote.compare_add;
		packet.swap_add = wqe->remote.swap;
		requester->atomics++;
	} else {
		packet.opcode = OP_FETCH_ADD;
		packet.swap_add = wqe->remote.compare_add;
		requester->atomics++;
	}
	transmit_to_peer(transport, &packet);
	turn->budget -= PACKET_COST;
	advance(transport, turn, positions);
	return true;
}

/* A local operation takes no PSN. It waits to be the oldest, so no retry can come to it again. */
static bool run_local_operation(struct transport *transport, struct turn *turn)
{
	if (transport->requester.cursor)
		return false;

	enum ibv_wc_status status = ops(transport)->local_operation(transport, turn->wqe);

	if (status)
		return refuse(transport, status, CAUSE_LOCAL_OPERATION_FAILED);
	ops(transport)->retire_send(transport, IBV_WC_SUCCESS, CAUSE_NONE);
	turn->budget -= PACKET_COST;
	return true;
}

/* Whether the WQE has to wait for READs or atomics before it. */
static bool is_fenced(const struct transport *transport, const struct turn *turn)
{
	const struct requester *requester = &transport->requester;

	if (requester->cursor == 0 || requester->next != requester->cursor_start)
		return false;
	if (turn->wqe->flags & IBV_SEND_FENCE)
		return requester->reads || requester->atomics;
	if (transport->shared->weak_ordering || (turn->traits & WR_READS))
		return false;
	return requester->reads || (requester->atomics && !(turn->traits & WR_ATOMIC));
}

/* Sends some of the WQE at the cursor. Returns false if it has to wait, or has failed. */
static bool step(struct transport *transport, struct turn *turn)
{
	struct requester *requester = &transport->requester;
	const struct send_wqe *wqe = turn->wqe;

	turn->traits = wr_info(wqe->opcode)->traits;
	turn->length = turn->traits & WR_LOCAL ? 0 : send_wqe_length(wqe);

	enum ibv_wc_status status = wr_check(transport->type, wqe->opcode, turn->length, turn->mtu,
					     transport->shared->profile->limits.message);

	/* An inline request has no list in which a response could be stored. */
	if ((wqe->flags & IBV_SEND_INLINE) && (turn->traits & (WR_READS | WR_ATOMIC)))
		status = IBV_WC_LOC_QP_OP_ERR;
	if (status)
		return refuse(transport, status,
			      status == IBV_WC_LOC_LEN_ERR ? CAUSE_BAD_WR_LENGTH
							   : CAUSE_BAD_WR_OPCODE);
	if (turn->traits & WR_LOCAL)
		return run_local_operation(transport, turn);
	if (!room_for(requester, turn) || is_fenced(transport, turn))
		return false;
	turn->end = requester->cursor_start + psn_count(turn->length, turn->mtu);
	if (turn->traits & (WR_READS | WR_ATOMIC))
		return send_read_or_atomic(transport, turn);
	return send_data(transport, turn);
}

/* In SQD, only what has been started goes on. */
static bool may_send(const struct transport *transport)
{
	const struct requester *requester = &transport->requester;

	return transport->attr.qp_state == IBV_QPS_RTS ||
	       (transport->attr.qp_state == IBV_QPS_SQD &&
		requester->cursor_start < requester->unsent);
}

void requester_run(struct transport *transport, uint64_t now, int64_t budget)
{
	struct requester *requester = &transport->requester;
	struct turn turn = { .mtu = transport_mtu(transport), .now = now, .budget = budget };

	requester->ready = requester->stalled = false;
	if (now < requester->paused_until)
		return;
	requester->paused_until = 0;
	while (may_send(transport) &&
	       (turn.wqe = ops(transport)->send_wqe(transport, requester->cursor))) {
		if (transport->shared->weak_ordering && !requester->lingered) {
			requester->lingered = true;
			requester->paused_until = now + WEAK_DELAY_NS;
			return;
		}
		if (turn.budget <= 0) {
			requester->ready = true;
			return;
		}
		if (!step(transport, &turn)) {
			requester->stalled = true;
			return;
		}
	}
	requester->lingered = false;
}
