/* Two CMs, the MADs in flight between them, and a clock that moves only when told. */
#pragma once

#include "cm/cm.h"

enum {
	CM_TEST_SERVICE = 0x01061c06,
	CM_TEST_ACK_DELAY = 15,
	CM_TEST_SECOND_LID = 100, /* of either node's adapter */
	CM_TEST_ALT_TIMEOUT = 11,
};

/* What a program would know of one id. The network frees it. */
struct cm_user {
	struct cm_node *node;
	struct cm_id *id; /* NULL once destroyed */
	unsigned int seen[RDMA_CM_EVENT_TIMEWAIT_EXIT + 1];
	enum rdma_cm_event_type last;
	int status;
	uint64_t time;
	struct cm_message message; /* the last that came with an event */
};

struct cm_node {
	struct cm_network *network;
	struct cm *cm;
	struct cm_path path; /* to the other node */
	int verdict;	     /* on each request */
	struct cm_user *last_request;
	unsigned int refused;
	struct cm_path last_path; /* of what it has sent */
	uint32_t last_qpn;
};

struct cm_packet {
	struct cm_node *to;
	uint8_t mad[CM_MAD_SIZE];
};

struct cm_network {
	struct cm_node nodes[2];
	GArray *in_flight; /* of struct cm_packet, oldest first */
	GPtrArray *users;
	uint64_t now;
	bool cut; /* cm_network_run_until_idle() then loses every packet */
	unsigned int sent[UMAD_CM_ATTR_APR + 1];
};

struct cm_network *cm_network_create(bool roce, uint32_t seed);
void cm_network_destroy(struct cm_network *network);

struct cm_packet cm_network_take(struct cm_network *network, unsigned int index);
void cm_network_deliver(const struct cm_packet *packet);
/* Delivers what is in flight, and the answers, in order. */
void cm_network_flush(struct cm_network *network);
/* Moves the clock to the next timer and fires it. False if none is running. */
bool cm_network_tick(struct cm_network *network);
/* Runs until no packet is in flight and no timer runs. */
void cm_network_run_until_idle(struct cm_network *network);

/* With a new QP number, seven retries and one READ each way. */
struct cm_offer cm_node_offer(struct cm_node *node);
struct cm_user *cm_user_create(struct cm_node *node, enum ibv_qp_type qp_type);
struct cm_user *cm_user_connect(struct cm_node *node, enum ibv_qp_type qp_type);
/* An alternate path from the node's peer, and a LAP by which that peer offers it to the user. */
struct cm_message_path cm_node_alternate(const struct cm_node *node, uint16_t peer_lid);
struct cm_message cm_user_lap(const struct cm_user *user, uint16_t peer_lid);
int cm_user_accept(struct cm_user *user);
void cm_user_destroy(struct cm_user *user);
