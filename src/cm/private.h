/* What the files of the CM share. */
#pragma once

#include <errno.h>
#include <string.h>

#include "cm/cm.h"

enum {
	CM_RESPONSE_TIMEOUT = 20,
	CM_SERVICE_TIMEOUT = 24, /* what our MRAs ask for, and the most that a peer is granted */
	CM_MAX_RETRIES = 15,
	CM_MAX_QP_RETRIES = 7,
	CM_24_BITS = 0xffffff,
	CM_FIRST_MULTICAST_LID = 0xc000,
};

struct cm {
	struct cm_config config;
	GHashTable *ids; /* by local id */
	/* Trees, since a peer chooses these keys and could make a hash table slow. */
	GTree *by_peer_id;
	GTree *by_peer_qp;
	GTree *by_sidr_request;
	struct timer_queue timers;
	uint64_t random_blocks;
	uint32_t random[8];
	unsigned int random_left;
};

/* A message on its way to its handler. */
struct cm_input {
	struct cm *cm;
	const struct cm_path *sender;
	struct cm_message message;
	uint64_t now;
};

/* 4.096 us * 2^exponent, rounded as Linux does it: to 2^(exponent - 8) ms, and at least 1 ms. */
static inline uint64_t cm_duration(unsigned int exponent)
{
	return UINT64_C(1000000) << (CLAMP(exponent, 8, 31) - 8);
}

static inline bool cm_is_unicast(uint16_t lid)
{
	return lid && lid < CM_FIRST_MULTICAST_LID;
}

/* The exponent of the sum of a round trip and the time that an adapter takes to acknowledge. */
uint8_t cm_ack_timeout(uint8_t ack_delay, uint8_t packet_life_time);

/* Stops the id's timer, and forgets the peer's names that do not count in the new state. */
void cm_move(struct cm_id *id, enum cm_state state);
void cm_enter_timewait(struct cm_id *id, uint64_t now);
void cm_start_timer(struct cm_id *id, uint64_t wait, uint64_t now);
void cm_id_free(struct cm_id *id);
void cm_report(struct cm_id *id, enum rdma_cm_event_type type, int status,
	       const struct cm_message *message);
void cm_refuse(const struct cm_input *in, const char *reason);

/* The id that the message is addressed to, if it knows the sender as `remote_id`. */
struct cm_id *cm_find(const struct cm_input *in, uint32_t remote_id);
struct cm_peer_key cm_peer_key(const struct cm_input *in, uint64_t guid, uint32_t number);
/*
 * If the sender's QP is connected already, the peer must have lost that connection: disconnects
 * it, rejects the REQ or REP, and returns true.
 */
bool cm_reject_if_stale(const struct cm_input *in, uint32_t qpn, enum cm_subject subject);
/* Records the sender of a REQ or REP as the id's peer. */
void cm_bind_peer(struct cm_id *id, const struct cm_input *in, uint32_t qpn);

struct cm_message cm_message_for(const struct cm_id *id, uint16_t attribute);
/* The start of an answer that needs no id. */
struct cm_message cm_answer_to(const struct cm_input *in, uint16_t attribute);
int cm_set_private_data(struct cm_message *message, const void *data, size_t length);
void cm_send(struct cm *cm, const struct cm_path *path, const struct cm_message *message);
/* Moves to `state`, and repeats the message until the state changes. */
void cm_send_request(struct cm_id *id, enum cm_state state, const struct cm_message *message,
		     uint64_t now);
void cm_send_mra(struct cm_id *id, enum cm_subject subject);
void cm_send_rej(const struct cm_input *in, enum cm_subject subject, enum cm_reject_reason reason);

/* The way back along a path that a peer has described. `global` is left for the caller to set. */
struct cm_path cm_reverse_path(const struct cm_message_path *given, uint16_t pkey, uint8_t mtu);
/* Whether a REQ has an alternate path that counts. */
bool cm_offers_alternate(const struct cm_input *in);
/* Fills in `path` from a REQ or LAP, and says whether it can be used. */
enum cm_apr_status cm_read_alternate(const struct cm_input *in, const struct cm_path *primary,
				     struct cm_path *path);

int cm_send_sidr_req(struct cm_id *id, const struct cm_offer *offer, uint64_t now);
int cm_send_sidr_rep(struct cm_id *id, enum cm_sidr_status status, const struct cm_offer *offer);

void cm_handle_req(const struct cm_input *in);
void cm_handle_mra(const struct cm_input *in);
void cm_handle_rej(const struct cm_input *in);
void cm_handle_rep(const struct cm_input *in);
void cm_handle_rtu(const struct cm_input *in);
void cm_handle_dreq(const struct cm_input *in);
void cm_handle_drep(const struct cm_input *in);
void cm_handle_lap(const struct cm_input *in);
void cm_handle_apr(const struct cm_input *in);
void cm_handle_sidr_req(const struct cm_input *in);
void cm_handle_sidr_rep(const struct cm_input *in);
