#include "support/transport_rig.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "profile/profile.h"

enum {
	LINK_DELAY_NS = 1000,
};

static struct rig_end *end_of(struct transport *transport)
{
	return (struct rig_end *)transport;
}

uint32_t rig_random(struct rig *rig, uint32_t bound)
{
	rig->random = rig->random * 6364136223846793005U + 1442695040888963407U;
	return (rig->random >> 32) * bound >> 32;
}

void rig_fill(struct rig *rig, uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = rig_random(rig, 256);
}

static const struct send_wqe *send_wqe(struct transport *transport, uint32_t n)
{
	struct rig_end *end = end_of(transport);

	return end->sends_done + n < end->sends_posted ? &end->sends[end->sends_done + n] : NULL;
}

static void retire_send(struct transport *transport, enum ibv_wc_status status,
			enum transport_cause cause)
{
	struct rig_end *end = end_of(transport);

	assert_true(end->sends_done < end->sends_posted);
	end->sent[end->sends_done++] = (struct rig_completion){ status, cause };
}

static int select_srq(struct transport *transport, uint32_t srqn)
{
	return srqn == RIG_SRQN ? 0 : -ENOENT;
}

static int take_receive(struct transport *transport, uint32_t min_length,
			const struct recv_wqe **wqe)
{
	struct rig_end *end = end_of(transport);
	const struct recv_wqe *next = &end->receives[end->receives_taken];

	assert_int_equal(end->receives_taken, end->receives_done);
	if (end->receives_taken == end->receives_posted)
		return -EAGAIN;
	if (sge_total(next->sge, next->num_sge) < min_length)
		return -EMSGSIZE;
	end->receives_taken++;
	*wqe = next;
	return 0;
}

static void complete_receive(struct transport *transport, const struct receive_completion *done)
{
	struct rig_end *end = end_of(transport);

	assert_int_equal(end->receives_taken, end->receives_done + 1);
	end->received[end->receives_done++] = (struct rig_completion){
		done->status, done->cause, done->opcode,    done->flags,
		done->length, done->imm,   done->solicited,
	};
}

static int check(struct transport *transport, const struct memory_ref *ref)
{
	assert_true(ref->length > 0);
	if (end_of(transport)->revoked || ref->address > RIG_MEMORY ||
	    ref->length > RIG_MEMORY - ref->address)
		return -EFAULT;
	if (ref->key == KEY_NO_RIGHTS)
		return ref->access ? -EACCES : 0;
	return ref->key == KEY_ALL || ref->key == KEY_UNMAPPED ? 0 : -ENOENT;
}

static int read_memory(struct transport *transport, const struct memory_ref *ref, void *to)
{
	int error = check(transport, ref);

	assert_true(ref->length <= TRANSPORT_BURST);
	end_of(transport)->reads++;
	if (!error)
		memcpy(to, end_of(transport)->memory + ref->address, ref->length);
	return error;
}

static int write_memory(struct transport *transport, const struct memory_ref *ref, const void *from)
{
	struct rig_end *end = end_of(transport);
	int error = check(transport, ref);

	if (error)
		return error;
	end->staged = true;
	if (ref->key == KEY_UNMAPPED)
		end->flush_fails = true;
	else
		memcpy(end->memory + ref->address, from, ref->length);
	return 0;
}

static int atomic(struct transport *transport, const struct memory_ref *ref,
		  const uint64_t *compare, uint64_t swap_add, uint64_t *original)
{
	struct rig_end *end = end_of(transport);
	int error = check(transport, ref);

	if (error)
		return error;
	end->atomics++;
	memcpy(original, end->memory + ref->address, 8);
	if (!compare)
		swap_add += *original;
	if (!compare || *compare == *original)
		memcpy(end->memory + ref->address, &swap_add, 8);
	return 0;
}

static int flush(struct transport *transport, bool ends_write)
{
	struct rig_end *end = end_of(transport);
	bool failed = end->flush_fails;

	end->flush_fails = end->staged = false;
	return failed ? -EFAULT : 0;
}

static enum ibv_wc_status local_operation(struct transport *transport, const struct send_wqe *wqe)
{
	assert_ptr_equal(wqe, send_wqe(transport, 0));
	end_of(transport)->local_operations++;
	return wqe->imm == KEY_ALL ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
}

static int invalidate(struct transport *transport, uint32_t rkey)
{
	return rkey == KEY_ALL ? 0 : -ENOENT;
}

static void launch(struct rig *rig, struct rig_end *to, const struct packet *packet, uint16_t path)
{
	unsigned int at = rig->in_flight;

	if (at == RIG_LINK)
		return;

	struct rig_flight *flight = malloc(sizeof(*flight));

	flight->to = to;
	flight->path = path;
	flight->due = rig->now + LINK_DELAY_NS;
	if (rig_random(rig, 100) < rig->reorder)
		flight->due += 1 + rig_random(rig, 20 * LINK_DELAY_NS);
	flight->packet = *packet;
	flight->packet.address = rig->address;
	flight->packet.payload = flight->payload;
	if (packet->length)
		memcpy(flight->payload, packet->payload, packet->length);
	for (; at && rig->link[at - 1]->due > flight->due; at--)
		rig->link[at] = rig->link[at - 1];
	rig->link[at] = flight;
	rig->in_flight++;
}

static void transmit(struct transport *transport, struct packet *packet,
		     const struct ibv_ah_attr *av)
{
	struct rig_end *end = end_of(transport);
	struct rig *rig = end->rig;

	assert_true(opcode_traits(packet->opcode));
	assert_true(packet->length <= transport_mtu(transport));
	end->packets++;
	end->last_packet = *packet;
	if ((rig->drop_nth && !--rig->drop_nth) || rig_random(rig, 100) < rig->drop)
		return;
	launch(rig, end->peer, packet, av->dlid);
	if (rig_random(rig, 100) < rig->duplicate)
		launch(rig, end->peer, packet, av->dlid);
}

static void event(struct transport *transport, enum ibv_event_type type, enum transport_cause cause,
		  const struct packet *packet)
{
	struct rig_end *end = end_of(transport);

	assert_true(end->event_count < 8);
	end->events[end->event_count++] = type;
}

static void state_changed(struct transport *transport, enum transport_cause cause)
{
	assert_true(transport->attr.qp_state == IBV_QPS_SQE || !end_of(transport)->staged);
	assert_int_not_equal(cause, CAUSE_NONE);
}

static void note(struct transport *transport, enum transport_note kind, enum transport_cause cause,
		 const struct packet *packet)
{
	end_of(transport)->notes[kind][cause]++;
}

static const struct transport_ops rig_ops = {
	.send_wqe = send_wqe,
	.retire_send = retire_send,
	.select_srq = select_srq,
	.take_receive = take_receive,
	.complete_receive = complete_receive,
	.check = check,
	.read = read_memory,
	.write = write_memory,
	.atomic = atomic,
	.flush = flush,
	.local_operation = local_operation,
	.invalidate = invalidate,
	.transmit = transmit,
	.event = event,
	.state_changed = state_changed,
	.note = note,
};

struct rig *rig_create(enum ibv_qp_type type)
{
	struct rig *rig = calloc(1, sizeof(*rig));

	rig->shared.ops = &rig_ops;
	rig->shared.profile = profile_default();
	rig->budget = TRANSPORT_BURST;
	rig->a.rig = rig->b.rig = rig;
	rig->a.peer = &rig->b;
	rig->b.peer = &rig->a;
	transport_init(&rig->a.transport, &rig->shared, type, 10, false);
	transport_init(&rig->b.transport, &rig->shared,
		       type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type, 11, false);
	return rig;
}

void rig_destroy(struct rig *rig)
{
	while (rig->in_flight)
		free(rig->link[--rig->in_flight]);
	free(rig);
}

struct ibv_qp_attr rig_attributes(void)
{
	return (struct ibv_qp_attr){
		.path_mtu = IBV_MTU_1024,
		.qkey = RIG_QKEY,
		.rq_psn = PSN_MASK - 1,
		.sq_psn = PSN_MASK - 1,
		.qp_access_flags =
			IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 12,
		.port_num = 1,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
}

int rig_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool ud = type == IBV_QPT_UD;
	bool reliable = !ud && type != IBV_QPT_UC;

	if (state == IBV_QPS_INIT)
		return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR)
		return IBV_QP_STATE |
		       (ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
		       (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	return IBV_QP_STATE | IBV_QP_SQ_PSN |
	       (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				   IBV_QP_MAX_QP_RD_ATOMIC
			 : 0);
}

int rig_modify(struct rig_end *end, const struct ibv_qp_attr *attr, int mask)
{
	int error = transport_check_modify(&end->transport, attr, mask, &end->refusal);

	if (!error)
		transport_modify(&end->transport, attr, mask);
	return error;
}

static void modify(struct rig_end *end, const struct ibv_qp_attr *attr, int mask)
{
	if (rig_modify(end, attr, mask))
		fail_msg("%s", end->refusal);
}

void rig_rearm(struct rig_end *end, uint16_t path)
{
	struct ibv_qp_attr attr = { .path_mig_state = IBV_MIG_REARM,
				    .alt_ah_attr.dlid = path,
				    .alt_port_num = 2,
				    .alt_timeout = RIG_ALT_TIMEOUT };

	modify(end, &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
}

void rig_raise(struct rig_end *end, struct ibv_qp_attr attr, enum ibv_qp_state state)
{
	attr.dest_qp_num = end->peer->transport.qpn;
	for (attr.qp_state = end->transport.attr.qp_state + 1; attr.qp_state <= state;
	     attr.qp_state++)
		modify(end, &attr, rig_mask(end->transport.type, attr.qp_state));
}

void rig_connect(struct rig *rig, struct ibv_qp_attr attr)
{
	rig_raise(&rig->a, attr, IBV_QPS_RTS);
	rig_raise(&rig->b, attr, IBV_QPS_RTS);
}

void rig_move(struct rig_end *end, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state, .en_sqd_async_notify = 1 };

	modify(end, &attr, IBV_QP_STATE | (state == IBV_QPS_SQD ? IBV_QP_EN_SQD_ASYNC_NOTIFY : 0));
}

struct send_wqe *rig_post(struct rig_end *end, enum ibv_wr_opcode opcode, uint64_t local,
			  uint32_t length, uint64_t remote)
{
	struct send_wqe *wqe = &end->sends[end->sends_posted++];

	assert_true(end->sends_posted < RIG_DEPTH);
	wqe->opcode = opcode;
	wqe->imm = KEY_ALL;
	wqe->remote_srqn = RIG_SRQN;
	wqe->num_sge = 1;
	wqe->sge[0] = (struct ibv_sge){ local, length, KEY_ALL };
	if (end->transport.type == IBV_QPT_UD) {
		wqe->ud.qpn = end->peer->transport.qpn;
		wqe->ud.qkey = RIG_QKEY;
	} else {
		wqe->remote.address = remote;
		wqe->remote.rkey = KEY_ALL;
	}
	return wqe;
}

struct recv_wqe *rig_post_receive(struct rig_end *end, uint64_t local, uint32_t length)
{
	struct recv_wqe *wqe = &end->receives[end->receives_posted++];

	assert_true(end->receives_posted < RIG_DEPTH);
	wqe->num_sge = 1;
	wqe->sge[0] = (struct ibv_sge){ local, length, KEY_ALL };
	return wqe;
}

static uint64_t next_due(const struct rig *rig, const struct rig_end *end, uint64_t due)
{
	uint64_t own = transport_ready(&end->transport) ? rig->now + 1
							: transport_deadline(&end->transport);

	return own < due ? own : due;
}

/* An end runs only when its contract asks for it, so that a missed wake-up shows as a stall. */
static void run_end(struct rig *rig, struct rig_end *end)
{
	if (end->sends_seen != end->sends_posted || end->receives_seen != end->receives_posted ||
	    transport_ready(&end->transport) || transport_deadline(&end->transport) <= rig->now)
		transport_run(&end->transport, rig->now, rig->budget);
	end->sends_seen = end->sends_posted;
	end->receives_seen = end->receives_posted;
}

/* The owner's part: a packet counts only if it has come by the right path. */
static void arrive(const struct rig *rig, const struct rig_flight *flight)
{
	struct transport *to = &flight->to->transport;
	bool migrates = transport_asked_to_migrate(to, &flight->packet);

	if (rig->cut_paths >> flight->path & 1)
		return;
	if (flight->path == (migrates ? to->attr.alt_ah_attr.dlid : to->attr.ah_attr.dlid))
		transport_input(to, &flight->packet, rig->now);
	else if (migrates)
		transport_refuse_migration(to, &flight->packet);
}

bool rig_step(struct rig *rig)
{
	run_end(rig, &rig->a);
	run_end(rig, &rig->b);

	uint64_t due = rig->in_flight ? rig->link[0]->due : TRANSPORT_NEVER;

	due = next_due(rig, &rig->a, next_due(rig, &rig->b, due));
	if (due == TRANSPORT_NEVER)
		return false;
	rig->now = due;
	while (rig->in_flight && rig->link[0]->due <= due) {
		struct rig_flight *flight = rig->link[0];

		memmove(rig->link, rig->link + 1, --rig->in_flight * sizeof(*rig->link));
		arrive(rig, flight);
		free(flight);
	}
	return true;
}

void rig_run_until_idle(struct rig *rig)
{
	for (int steps = 0; rig_step(rig); steps++)
		assert_true(steps < 1000000);
}
