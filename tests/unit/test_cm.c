/* The CM's messages, outcomes and timers, each against what Linux does. */
#include <errno.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include "profile/profile.h"
#include "support/cm_network.h"
#include "transport/transport.h"

#include <cmocka.h>

#define MS UINT64_C(1000000)

/* Captured between two Linux 6.1 kernels with Soft-RoCE; trailing zeros are left out. */
static const char linux_req[] =
	"0107020300000000000000026bdf707700100000000000007770df6b000000000000000001061c060000c0ff"
	"fe00020300000000000000000000110100000001000000a00f403fa7ffff37f0ffffffff0000000000000000"
	"0000ffffc000020300000000000000000000ffffc00002028e42000000400098000000000000000000000000"
	"00000000000000000000000000000000000000000000000000000000000000000040cca60000000000000000"
	"00000000c0000203000000000000000000000000c0000202";
static const char linux_rep[] =
	"0107020300000000000000026bdf707700130000000000002b7b123d7770df6b000000000000110000000000"
	"1ceb9600010178e00000c0fffe000202";
static const char linux_dreq[] =
	"0107020300000000000000026bdf707700150000000000007770df6b2b7b123d000011";
static const char linux_rej[] =
	"0107020300000000000000026bdf70720012000000000000000000007270df6b00000008";
static const char linux_sidr_req[] =
	"0107020300000000000000026bdf707100170000000000007170df6bffff00000000000001111c060040b7f4"
	"000000000000000000000000c0000203000000000000000000000000c0000202";
static const char linux_sidr_rep[] =
	"0107020300000000000000026bdf707100180000000000007170df6b00000000000017000000000001111c06"
	"01234567";

/* Also checks that encoding gives the same bytes back. */
static struct cm_message decode_hex(const char *hex)
{
	uint8_t mad[CM_MAD_SIZE] = { 0 }, again[CM_MAD_SIZE];
	struct cm_message message;

	for (size_t i = 0; hex[2 * i]; i++)
		mad[i] = g_ascii_xdigit_value(hex[2 * i]) << 4 |
			 g_ascii_xdigit_value(hex[2 * i + 1]);
	assert_null(cm_decode(mad, &message));
	cm_encode(&message, again);
	assert_memory_equal(mad, again, sizeof(mad));
	return message;
}

static struct cm_message take_message(struct cm_network *network)
{
	struct cm_packet packet = cm_network_take(network, 0);
	struct cm_message message;

	assert_null(cm_decode(packet.mad, &message));
	return message;
}

static void inject(struct cm_node *to, const struct cm_message *message)
{
	struct cm_packet packet = { .to = to };

	cm_encode(message, packet.mad);
	cm_network_deliver(&packet);
}

static struct ib_uverbs_qp_attr attributes(const struct cm_user *user, enum ibv_qp_state state)
{
	struct ib_uverbs_qp_attr result;

	assert_int_equal(cm_qp_attributes(user->id, state, &result), 0);
	return result;
}

/* Finishes the handshake of a REQ that is in flight, and returns the passive side. */
static struct cm_user *establish(struct cm_user *active)
{
	struct cm_network *network = active->node->network;

	cm_network_flush(network);

	struct cm_user *passive = network->nodes[1].last_request;

	assert_int_equal(cm_user_accept(passive), 0);
	cm_network_flush(network);
	assert_int_equal(cm_establish(active->id), 0);
	cm_network_flush(network);
	assert_int_equal(passive->last, RDMA_CM_EVENT_ESTABLISHED);
	return passive;
}

static void assert_event(const struct cm_user *user, enum rdma_cm_event_type type, int status)
{
	assert_int_equal(user->seen[type], 1);
	assert_int_equal(user->last, type);
	assert_int_equal(user->status, status);
}

static void decodes_the_messages_of_linux(void **state)
{
	struct cm_message req = decode_hex(linux_req), rep = decode_hex(linux_rep);

	assert_int_equal(req.service_id, 0x01061c06);
	assert_int_equal(req.ca_guid, 0xc0fffe000203);
	assert_int_equal(req.qpn, 0x11);
	assert_int_equal(req.psn, 0x0f403f);
	assert_int_equal(req.mtu, IBV_MTU_1024);
	assert_int_equal(req.primary.ack_timeout, 19);
	assert_int_equal(req.primary.address.flow_label, 0x8e420);
	assert_int_equal(req.private_data[1], 0x40);
	assert_int_equal(rep.remote_id, req.local_id);
	assert_int_equal(rep.psn, 0x1ceb96);
	assert_int_equal(rep.ack_delay, 15);
	assert_int_equal(rep.rnr_retry_count, 7);
	assert_int_equal(decode_hex(linux_dreq).qpn, rep.qpn);
	assert_int_equal(decode_hex(linux_rej).reason, CM_REJ_INVALID_SERVICE_ID);
	assert_int_equal(decode_hex(linux_sidr_req).service_id, 0x01111c06);
	assert_int_equal(decode_hex(linux_sidr_rep).qkey, RDMA_UDP_QKEY);
}

static void assert_same_but_for_identity(struct cm_message ours, const struct cm_message *theirs)
{
	uint8_t our_mad[CM_MAD_SIZE], their_mad[CM_MAD_SIZE];

	ours.local_id = theirs->local_id;
	ours.ca_guid = theirs->ca_guid;
	ours.psn = theirs->psn;
	if (ours.attribute == UMAD_CM_ATTR_REQ)
		ours.tid = theirs->tid;
	cm_encode(&ours, our_mad);
	cm_encode(theirs, their_mad);
	assert_memory_equal(our_mad, their_mad, CM_MAD_SIZE);
}

static void sends_the_req_and_rep_that_linux_sends(void **state)
{
	struct cm_network *network = *state;
	struct cm_message req = decode_hex(linux_req), rep = decode_hex(linux_rep);
	struct cm_node *client = &network->nodes[0], *server = &network->nodes[1];
	struct cm_offer offer = cm_node_offer(client);

	offer.qpn = req.qpn;
	offer.private_data = req.private_data;
	offer.private_data_length = cm_private_data_size(UMAD_CM_ATTR_REQ);
	client->path.address = req.primary.address;
	client->path.packet_life_time = 18;
	cm_connect(cm_user_create(client, IBV_QPT_RC)->id, &client->path, req.service_id, &offer,
		   0);
	assert_same_but_for_identity(take_message(network), &req);

	server->path.address.dgid = req.primary.address.sgid;
	server->last_qpn = rep.qpn - 1;
	inject(server, &req);
	assert_int_equal(cm_user_accept(server->last_request), 0);
	assert_same_but_for_identity(take_message(network), &rep);
}

static void each_qp_gets_the_attributes_that_the_peer_chose(void **state)
{
	struct cm_network *network = *state;
	struct cm_user *active = cm_user_create(&network->nodes[0], IBV_QPT_RC);
	struct cm_offer request = {
		.qpn = 10, .initiator_depth = 4, .retry_count = 3, .rnr_retry_count = 9
	};
	struct cm_offer reply = {
		.qpn = 20, .responder_resources = 2, .retry_count = 6, .rnr_retry_count = 1
	};

	cm_connect(active->id, &network->nodes[0].path, CM_TEST_SERVICE, &request, 0);
	cm_network_flush(network);

	struct cm_user *passive = network->nodes[1].last_request;

	assert_int_equal(attributes(passive, IBV_QPS_RTR).max_dest_rd_atomic, 4);
	cm_accept(passive->id, &reply, 0);
	cm_network_flush(network);

	struct ib_uverbs_qp_attr a = attributes(active, IBV_QPS_RTS),
				 p = attributes(passive, IBV_QPS_RTS);

	assert_int_equal(a.sq_psn, attributes(passive, IBV_QPS_RTR).rq_psn);
	assert_int_equal(p.sq_psn, attributes(active, IBV_QPS_RTR).rq_psn);
	assert_int_equal(attributes(active, IBV_QPS_RTR).dest_qp_num, 20);
	assert_int_equal(attributes(passive, IBV_QPS_RTR).dest_qp_num, 10);
	assert_int_equal(a.retry_cnt, 3);
	assert_int_equal(p.retry_cnt, 3);
	assert_int_equal(a.rnr_retry, 1);
	assert_int_equal(p.rnr_retry, 7);
	assert_int_equal(a.max_rd_atomic, 2);
	assert_int_equal(attributes(active, IBV_QPS_INIT).qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
	assert_true(attributes(passive, IBV_QPS_INIT).qp_access_flags & IBV_ACCESS_REMOTE_READ);
}

/* A QP with one SEND posted and nobody at the other end. */
struct lonely_qp {
	struct transport transport;
	struct send_wqe wqe;
	bool failed;
};

static const struct send_wqe *lonely_wqe(struct transport *transport, uint32_t n)
{
	struct lonely_qp *qp = (struct lonely_qp *)transport;

	return n || qp->failed ? NULL : &qp->wqe;
}

static void lonely_retire(struct transport *transport, enum ibv_wc_status status,
			  enum transport_cause cause)
{
	assert_int_equal(status, IBV_WC_RETRY_EXC_ERR);
	((struct lonely_qp *)transport)->failed = true;
}

static int lonely_receive(struct transport *transport, uint32_t length, const struct recv_wqe **wqe)
{
	return -EAGAIN;
}

static void lonely_transmit(struct transport *transport, struct packet *packet,
			    const struct ibv_ah_attr *av)
{
}

static void lonely_change(struct transport *transport, enum transport_cause cause)
{
}

static void lonely_note(struct transport *transport, enum transport_note note,
			enum transport_cause cause, const struct packet *packet)
{
}

/* Runs the transport engine with the attributes that the CM gives. */
static uint64_t measure_time_to_failure(const struct cm_user *user)
{
	static const struct transport_ops ops = { .send_wqe = lonely_wqe,
						  .retire_send = lonely_retire,
						  .take_receive = lonely_receive,
						  .transmit = lonely_transmit,
						  .state_changed = lonely_change,
						  .note = lonely_note };
	static struct transport_shared shared = { .ops = &ops, .roce = true };
	struct lonely_qp qp = { .wqe.opcode = IBV_WR_SEND };
	uint64_t start = 1, now = start;

	shared.profile = profile_default();
	transport_init(&qp.transport, &shared, IBV_QPT_RC, user->id->local_qpn, false);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ib_uverbs_qp_attr from = attributes(user, state);
		struct ibv_qp_attr to = { .qp_state = state,
					  .path_mtu = from.path_mtu,
					  .timeout = from.timeout,
					  .retry_cnt = from.retry_cnt };
		const char *why;

		assert_int_equal(
			transport_check_modify(&qp.transport, &to, from.qp_attr_mask, &why), 0);
		transport_modify(&qp.transport, &to, from.qp_attr_mask);
	}
	for (;; now = transport_deadline(&qp.transport)) {
		assert_int_not_equal(now, TRANSPORT_NEVER);
		transport_run(&qp.transport, now, UINT16_MAX);
		if (qp.failed)
			return now - start;
	}
}

static void time_to_failure_follows_the_ack_timeout_option(void **state)
{
	static const struct {
		int option;
		unsigned int active, passive;
	} rows[] = {
		{ CM_NO_ACK_TIMEOUT, 17, 17 }, { 10, 10, 15 }, { 14, 14, 16 }, { 18, 18, 18 }
	};
	struct cm_node *client = &((struct cm_network *)*state)->nodes[0];

	for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
		client->path.packet_life_time = cm_roce_packet_life_time(rows[i].option);

		struct cm_user *active = cm_user_connect(client, IBV_QPT_RC);

		active->id->ack_timeout = rows[i].option;

		struct cm_user *passive = establish(active);

		assert_int_equal(attributes(active, IBV_QPS_RTS).timeout, rows[i].active);
		assert_int_equal(attributes(passive, IBV_QPS_RTS).timeout, rows[i].passive);
		assert_int_equal(measure_time_to_failure(active),
				 UINT64_C(8) * 4096 << rows[i].active);
		assert_int_equal(measure_time_to_failure(passive),
				 UINT64_C(8) * 4096 << rows[i].passive);
		assert_int_equal(cm_time_to_failure(active->id), measure_time_to_failure(active));
	}
}

static void unanswered_requests_are_sent_16_times(void **state)
{
	struct cm_network *network = *state;
	struct cm_node *client = &network->nodes[0];
	struct cm_user *leaving = cm_user_connect(client, IBV_QPT_RC);

	establish(leaving);
	cm_user_connect(client, IBV_QPT_RC);
	cm_network_flush(network);

	struct cm_user *accepting = network->nodes[1].last_request;

	memset(network->sent, 0, sizeof(network->sent));
	cm_user_destroy(g_ptr_array_index(network->users, 2));
	cm_user_accept(accepting);
	cm_disconnect(leaving->id, 0);

	struct cm_user *connecting = cm_user_connect(client, IBV_QPT_RC);
	struct cm_user *asking = cm_user_connect(client, IBV_QPT_UD);

	network->cut = true;
	cm_network_run_until_idle(network);
	assert_event(connecting, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	assert_int_equal(connecting->time, 16 * (4608 * MS));
	assert_event(accepting, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	assert_int_equal(accepting->time, 16 * (4096 * MS));
	assert_event(asking, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	assert_int_equal(asking->time, 16 * (4096 * MS));
	assert_event(leaving, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
	assert_int_equal(leaving->time, 16 * (4608 * MS) + 512 * MS);
	assert_int_equal(network->sent[UMAD_CM_ATTR_REQ], 16);
	assert_int_equal(network->sent[UMAD_CM_ATTR_REP], 16);
	assert_int_equal(network->sent[UMAD_CM_ATTR_DREQ], 16);
	assert_int_equal(network->sent[UMAD_CM_ATTR_SIDR_REQ], 16);
}

static void a_peer_that_never_disconnects_makes_the_dreq_time_out(void **state)
{
	struct cm_network *network = *state;
	struct cm_user *active = cm_user_connect(&network->nodes[0], IBV_QPT_RC);
	struct cm_user *passive = establish(active);

	cm_disconnect(active->id, 0);
	while (!active->seen[RDMA_CM_EVENT_DISCONNECTED]) {
		cm_network_flush(network);
		assert_true(cm_network_tick(network));
	}
	assert_event(passive, RDMA_CM_EVENT_DISCONNECTED, 0);
	assert_event(active, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
	assert_int_equal(active->time, 16 * (4608 * MS));
}

static void an_mra_answers_only_a_duplicate_and_stretches_the_wait(void **state)
{
	struct cm_network *network = *state;
	struct cm_user *active = cm_user_connect(&network->nodes[0], IBV_QPT_RC);

	cm_network_flush(network);
	assert_int_equal(network->sent[UMAD_CM_ATTR_MRA], 0);
	cm_network_run_until_idle(network);
	assert_int_equal(network->users->len, 2);
	assert_event(active, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	assert_int_equal(active->time, (4608 + 15 * (65536 + 512)) * MS);
}

static void the_ack_timeout_option_shortens_the_req_timer(void **state)
{
	struct cm_node *client = &((struct cm_network *)*state)->nodes[0];

	client->path.packet_life_time = cm_roce_packet_life_time(14);
	cm_user_connect(client, IBV_QPT_RC);
	assert_int_equal(cm_deadline(client->cm), (2 * 32 + 4096) * MS);
}

static void a_reused_qp_number_is_stale_and_ends_the_old_connection(void **state)
{
	struct cm_network *network = *state;
	struct cm_node *client = &network->nodes[0];
	struct cm_user *old = cm_user_connect(client, IBV_QPT_RC);

	establish(old);
	client->last_qpn--;

	struct cm_user *new = cm_user_connect(client, IBV_QPT_RC);

	cm_network_flush(network);
	assert_event(new, RDMA_CM_EVENT_REJECTED, CM_REJ_STALE_CONNECTION);
	assert_event(old, RDMA_CM_EVENT_DISCONNECTED, 0);

	cm_disconnect(old->id, network->now);
	cm_network_flush(network);
	client->last_qpn--;
	establish(cm_user_connect(client, IBV_QPT_RC));
}

static void bad_requests_are_rejected_and_leave_nothing(void **state)
{
	static const enum cm_reject_reason reasons[] = { CM_REJ_INVALID_COMM_ID,
							 CM_REJ_INVALID_TRANSPORT,
							 CM_REJ_INVALID_MTU, CM_REJ_INVALID_GID };
	struct cm_network *network = *state;

	cm_user_connect(&network->nodes[0], IBV_QPT_RC);

	struct cm_message good = take_message(network);
	struct cm_message bad[] = { good, good, good, good };

	bad[0].local_id = 0;
	bad[1].transport = 2;
	bad[2].mtu = IBV_MTU_4096 + 1;
	bad[3].primary.address.sgid.raw[15] ^= 0x40;
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
		inject(&network->nodes[1], &bad[i]);
		assert_int_equal(take_message(network).reason, reasons[i]);
	}
	assert_int_equal(network->nodes[1].refused, G_N_ELEMENTS(bad));
	assert_int_equal(cm_id_count(network->nodes[1].cm), 0);
}

static void requests_that_nobody_takes_leave_nothing(void **state)
{
	struct cm_network *network = *state;
	struct cm_node *server = &network->nodes[1];
	struct cm_message requests[] = { decode_hex(linux_req), decode_hex(linux_sidr_req) };

	server->path.address.dgid = requests[0].primary.address.sgid;
	for (uint32_t i = 1; i <= 10000; i++) {
		server->verdict = i & 2 ? CM_REQUEST_IGNORED : CM_REJ_INVALID_SERVICE_ID;
		requests[i & 1].local_id = requests[i & 1].qpn = i;
		inject(server, &requests[i & 1]);
		assert_int_equal(network->in_flight->len, server->verdict != CM_REQUEST_IGNORED);
		g_array_set_size(network->in_flight, 0);
	}
	assert_int_equal(cm_id_count(server->cm), 0);
	assert_int_equal(cm_deadline(server->cm), CM_NEVER);
}

static void only_the_peers_address_can_end_a_connection(void **state)
{
	struct cm_network *network = *state;
	struct cm_user *active = cm_user_connect(&network->nodes[0], IBV_QPT_RC);
	struct cm_user *passive = establish(active);

	cm_disconnect(active->id, 0);

	struct cm_message dreq = take_message(network);

	passive->node->path.address.dgid.raw[15] ^= 0x40;
	inject(passive->node, &dreq);
	assert_int_equal(passive->id->state, CM_ESTABLISHED);
	passive->node->path.address.dgid.raw[15] ^= 0x40;
	inject(passive->node, &dreq);
	assert_event(passive, RDMA_CM_EVENT_DISCONNECTED, 0);
}

static void xrc_connects_a_sender_to_a_target(void **state)
{
	struct cm_user *active =
		cm_user_connect(&((struct cm_network *)*state)->nodes[0], IBV_QPT_XRC_SEND);
	struct cm_user *passive = establish(active);

	assert_int_equal(passive->id->qp_type, IBV_QPT_XRC_RECV);
	assert_int_equal(attributes(active, IBV_QPS_RTR).dest_qp_num, passive->id->local_qpn);
	assert_false(attributes(active, IBV_QPS_RTR).qp_attr_mask & IBV_QP_MIN_RNR_TIMER);
	assert_false(attributes(passive, IBV_QPS_RTS).qp_attr_mask & IBV_QP_RETRY_CNT);
}

static void use_infiniband(void **state)
{
	cm_network_destroy(*state);
	*state = cm_network_create(false, 1);
}

static void a_req_may_have_an_alternate_path(void **state)
{
	use_infiniband(state);

	struct cm_network *network = *state;
	struct cm_node *server = &network->nodes[1];
	struct cm_user *active = cm_user_connect(network->nodes, IBV_QPT_RC);
	struct cm_message req = take_message(network);

	req.alternate = cm_node_alternate(server, 0xc000);
	inject(server, &req);
	assert_int_equal(take_message(network).reason, CM_REJ_INVALID_ALTERNATE_LID);
	req.alternate = cm_node_alternate(network->nodes, 7);
	inject(server, &req);
	assert_int_equal(take_message(network).reason, CM_REJ_INVALID_ALTERNATE_GID);
	req.alternate = cm_node_alternate(server, 7);
	inject(server, &req);
	assert_int_equal(cm_migrate(server->last_request->id), -EINVAL);

	struct cm_user *passive = establish(active);

	assert_true(attributes(passive, IBV_QPS_RTR).qp_attr_mask & IBV_QP_ALT_PATH);
	assert_int_equal(attributes(passive, IBV_QPS_RTR).alt_timeout, CM_TEST_ALT_TIMEOUT);
	assert_true(attributes(passive, IBV_QPS_RTS).qp_attr_mask & IBV_QP_SQ_PSN);
	assert_int_equal(attributes(passive, IBV_QPS_RTS).path_mig_state, IBV_MIG_REARM);
	assert_int_equal(cm_migrate(passive->id), 0);
	cm_disconnect(passive->id, network->now);
	assert_int_equal(server->last_path.address.slid, CM_TEST_SECOND_LID);
	assert_int_equal(server->last_path.address.dlid, 7);
}

static void a_lap_is_answered_and_only_a_good_one_counts(void **state)
{
	static const enum cm_apr_status statuses[] = { CM_APR_INVALID_COMM_ID, CM_APR_INVALID_QPN,
						       CM_APR_INVALID_LID,     CM_APR_INVALID_GID,
						       CM_APR_IS_CURRENT,      CM_APR_LOADED };

	use_infiniband(state);

	struct cm_network *network = *state;
	struct cm_user *passive = establish(cm_user_connect(network->nodes, IBV_QPT_RC));
	struct cm_message lap = cm_user_lap(passive, 7);
	struct cm_message laps[] = { lap, lap, lap, lap, lap, lap };

	laps[0].local_id++;
	laps[1].qpn++;
	laps[2].alternate.address.dlid = 0;
	laps[3].alternate.address.dgid.raw[15]++;
	laps[4].alternate.address.slid = passive->id->path.address.dlid;
	laps[4].alternate.address.dlid = passive->id->path.address.slid;
	for (size_t i = 0; i < G_N_ELEMENTS(laps); i++) {
		assert_false(passive->id->has_alternate);
		inject(passive->node, &laps[i]);

		struct cm_message apr = take_message(network);

		assert_int_equal(apr.attribute, UMAD_CM_ATTR_APR);
		assert_int_equal(apr.reason, statuses[i]);
	}
	assert_int_equal(attributes(passive, IBV_QPS_RTS).qp_attr_mask,
			 IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
	assert_int_equal(passive->last, RDMA_CM_EVENT_ESTABLISHED);
}

static void on_roce_the_cm_takes_no_alternate_path(void **state)
{
	struct cm_network *network = *state;
	struct cm_user *active = cm_user_connect(network->nodes, IBV_QPT_RC);
	struct cm_message req = take_message(network);

	req.alternate = cm_node_alternate(&network->nodes[1], 7);
	inject(&network->nodes[1], &req);

	struct cm_user *passive = establish(active);
	struct cm_message lap = cm_user_lap(passive, 7);

	inject(passive->node, &lap);
	assert_int_equal(network->in_flight->len, 0);
	assert_false(passive->id->has_alternate);
}

static int set_up(void **state)
{
	*state = cm_network_create(true, 1);
	return 0;
}

static int tear_down(void **state)
{
	cm_network_destroy(*state);
	return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(decodes_the_messages_of_linux),
		TEST(sends_the_req_and_rep_that_linux_sends),
		TEST(each_qp_gets_the_attributes_that_the_peer_chose),
		TEST(time_to_failure_follows_the_ack_timeout_option),
		TEST(unanswered_requests_are_sent_16_times),
		TEST(a_peer_that_never_disconnects_makes_the_dreq_time_out),
		TEST(an_mra_answers_only_a_duplicate_and_stretches_the_wait),
		TEST(the_ack_timeout_option_shortens_the_req_timer),
		TEST(a_reused_qp_number_is_stale_and_ends_the_old_connection),
		TEST(bad_requests_are_rejected_and_leave_nothing),
		TEST(requests_that_nobody_takes_leave_nothing),
		TEST(only_the_peers_address_can_end_a_connection),
		TEST(xrc_connects_a_sender_to_a_target),
		TEST(a_req_may_have_an_alternate_path),
		TEST(a_lap_is_answered_and_only_a_good_one_counts),
		TEST(on_roce_the_cm_takes_no_alternate_path),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
