#include "support/cm_network.h"

#include <string.h>

static struct cm_user *add_user(struct cm_node *node, struct cm_id *id)
{
	struct cm_user *user = g_new0(struct cm_user, 1);

	user->node = node;
	user->id = id;
	id->context = user;
	g_ptr_array_add(node->network->users, user);
	return user;
}

static void send_mad(void *context, const struct cm_path *path, const void *mad)
{
	struct cm_node *node = context;
	struct cm_network *network = node->network;
	struct cm_packet packet = { .to = &network->nodes[node == network->nodes] };
	struct cm_message message;

	g_assert_null(cm_decode(mad, &message));
	node->last_path = *path;
	network->sent[message.attribute]++;
	memcpy(packet.mad, mad, CM_MAD_SIZE);
	g_array_append_val(network->in_flight, packet);
}

static void record_event(void *context, struct cm_id *id, enum rdma_cm_event_type type, int status,
			 const struct cm_message *message)
{
	struct cm_user *user = id->context;

	user->seen[type]++;
	user->last = type;
	user->status = status;
	user->time = user->node->network->now;
	if (message)
		user->message = *message;
}

static int take_request(void *context, struct cm_id *id, const struct cm_message *message)
{
	struct cm_node *node = context;

	if (node->verdict == CM_REQUEST_TAKEN) {
		node->last_request = add_user(node, id);
		record_event(node, id, RDMA_CM_EVENT_CONNECT_REQUEST, 0, message);
	}
	return node->verdict;
}

static void count_refusal(void *context, const struct cm_path *sender, const char *reason)
{
	((struct cm_node *)context)->refused++;
}

static enum cm_apr_status check_alternate(void *context, const struct cm_path *path)
{
	const struct cm_node *node = context;

	return path->address.sgid.raw[15] == node->path.address.sgid.raw[15] ? CM_APR_LOADED
									     : CM_APR_INVALID_GID;
}

struct cm_network *cm_network_create(bool roce, uint32_t seed)
{
	struct cm_network *network = g_new0(struct cm_network, 1);

	network->in_flight = g_array_new(false, false, sizeof(struct cm_packet));
	network->users = g_ptr_array_new_with_free_func(g_free);
	for (int i = 0; i < 2; i++) {
		struct cm_node *node = &network->nodes[i];
		struct cm_config config = {
			.ca_guid = 0x100 + i,
			.ack_delay = CM_TEST_ACK_DELAY,
			.roce = roce,
			.seed = { [sizeof(seed)] = i },
			.callbacks = { send_mad, take_request, record_event, count_refusal,
				       check_alternate },
			.context = node,
		};

		memcpy(config.seed, &seed, sizeof(seed));
		node->network = network;
		node->cm = cm_create(&config);
		node->path =
			(struct cm_path){ .address = { .slid = roce ? 0 : 1 + i,
						       .dlid = roce ? 0 : 2 - i,
						       .global = roce,
						       .hop_limit = roce ? 64 : 0,
						       .sgid.raw = { 0xfe, 0x80, [15] = 1 + i },
						       .dgid.raw = { 0xfe, 0x80, [15] = 2 - i } },
					  .pkey = 0xffff,
					  .mtu = IBV_MTU_1024,
					  .packet_life_time = roce ? 16 : 18 };
	}
	return network;
}

void cm_network_destroy(struct cm_network *network)
{
	cm_destroy(network->nodes[0].cm);
	cm_destroy(network->nodes[1].cm);
	g_array_unref(network->in_flight);
	g_ptr_array_unref(network->users);
	g_free(network);
}

struct cm_packet cm_network_take(struct cm_network *network, unsigned int index)
{
	g_assert_cmpuint(index, <, network->in_flight->len);

	struct cm_packet packet = g_array_index(network->in_flight, struct cm_packet, index);

	g_array_remove_index(network->in_flight, index);
	return packet;
}

void cm_network_deliver(const struct cm_packet *packet)
{
	struct cm_node *to = packet->to;

	cm_receive(to->cm, &to->path, packet->mad, to->network->now);
}

void cm_network_flush(struct cm_network *network)
{
	while (network->in_flight->len) {
		struct cm_packet packet = cm_network_take(network, 0);

		if (!network->cut)
			cm_network_deliver(&packet);
	}
}

bool cm_network_tick(struct cm_network *network)
{
	uint64_t next = MIN(cm_deadline(network->nodes[0].cm), cm_deadline(network->nodes[1].cm));

	if (next == CM_NEVER)
		return false;
	network->now = next;
	cm_run(network->nodes[0].cm, next);
	cm_run(network->nodes[1].cm, next);
	return true;
}

void cm_network_run_until_idle(struct cm_network *network)
{
	do
		cm_network_flush(network);
	while (cm_network_tick(network));
}

struct cm_offer cm_node_offer(struct cm_node *node)
{
	return (struct cm_offer){ .qpn = ++node->last_qpn,
				  .qkey = RDMA_UDP_QKEY,
				  .responder_resources = 1,
				  .initiator_depth = 1,
				  .retry_count = 7,
				  .rnr_retry_count = 7 };
}

struct cm_user *cm_user_create(struct cm_node *node, enum ibv_qp_type qp_type)
{
	return add_user(node, cm_id_create(node->cm, qp_type));
}

struct cm_user *cm_user_connect(struct cm_node *node, enum ibv_qp_type qp_type)
{
	struct cm_user *user = cm_user_create(node, qp_type);
	struct cm_offer offer = cm_node_offer(node);
	int error = cm_connect(user->id, &node->path, CM_TEST_SERVICE, &offer, node->network->now);

	g_assert_cmpint(error, ==, 0);
	return user;
}

struct cm_message_path cm_node_alternate(const struct cm_node *node, uint16_t peer_lid)
{
	return (struct cm_message_path){ .address = { .slid = peer_lid,
						      .dlid = CM_TEST_SECOND_LID,
						      .sgid = node->path.address.dgid,
						      .dgid = node->path.address.sgid },
					 .subnet_local = true,
					 .ack_timeout = CM_TEST_ALT_TIMEOUT };
}

struct cm_message cm_user_lap(const struct cm_user *user, uint16_t peer_lid)
{
	return (struct cm_message){ .attribute = UMAD_CM_ATTR_LAP,
				    .local_id = user->id->remote_id,
				    .remote_id = user->id->local_id,
				    .qpn = user->id->local_qpn,
				    .alternate = cm_node_alternate(user->node, peer_lid) };
}

int cm_user_accept(struct cm_user *user)
{
	struct cm_offer offer = cm_node_offer(user->node);

	return cm_accept(user->id, &offer, user->node->network->now);
}

void cm_user_destroy(struct cm_user *user)
{
	g_clear_pointer(&user->id, cm_id_destroy);
}
