/*
 * The connection manager of one port: the handshakes that connect and disconnect QPs, and SIDR,
 * which finds a UD QP. Its states, timers and outcomes are those of Linux under rdma_cm.
 *
 * This is an engine, with no I/O and no clock. Times are in nanoseconds and never go back.
 * Others may read the public fields of the structs below. Callbacks must not call back in.
 */
#pragma once

#include <glib.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_cma.h>

#include "base/timeouts.h"
#include "cm/message.h"

#define CM_NEVER UINT64_MAX

enum {
	CM_SEED_SIZE = 32,
	CM_NO_ACK_TIMEOUT = -1,
};

/* REQ_RCVD and REP_RCVD stand for the MRA_*_SENT states too: a duplicate always gets an MRA. */
enum cm_state {
	CM_IDLE,
	CM_REQ_SENT,
	CM_MRA_REQ_RCVD,
	CM_REQ_RCVD,
	CM_REP_SENT,
	CM_MRA_REP_RCVD,
	CM_REP_RCVD,
	CM_ESTABLISHED,
	CM_DREQ_SENT,
	CM_DREQ_RCVD,
	CM_TIMEWAIT,
	CM_SIDR_REQ_SENT,
	CM_SIDR_REQ_RCVD,
	CM_STATE_COUNT,
};

/* From this port to a peer. The GIDs are filled in even if no GRH is sent. */
struct cm_path {
	struct address address;
	uint16_t pkey;
	uint8_t mtu;  /* enum ibv_mtu */
	uint8_t rate; /* enum ibv_rate */
	uint8_t packet_life_time;
};

/* What a program offers when it connects or accepts. */
struct cm_offer {
	uint32_t qpn;
	uint32_t qkey; /* of a UD QP */
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	bool flow_control;
	bool srq;
	struct cm_ece ece;
	const void *private_data;
	size_t private_data_length;
};

/* How a peer names one of its connections, or one of its QPs. */
struct cm_peer_key {
	struct gid gid; /* on RoCE, so that one peer cannot speak for another */
	uint64_t guid;	/* for SIDR, which carries none: the LID */
	uint32_t number;
};

struct cm_id {
	void *context;	 /* the owner's to set */
	int ack_timeout; /* likewise: RDMA_OPTION_ID_ACK_TIMEOUT, or CM_NO_ACK_TIMEOUT */

	enum cm_state state;
	enum ibv_qp_type qp_type;
	bool passive;
	uint64_t service_id;
	struct cm_path path; /* that its messages take */
	struct cm_path alternate;
	bool has_alternate;
	uint32_t local_id, remote_id;
	uint32_t local_qpn, remote_qpn;
	uint32_t rq_psn, sq_psn;
	uint8_t responder_resources, initiator_depth;
	uint8_t retry_count, rnr_retry_count;
	uint8_t path_timeout; /* the ACK timeout that follows from the path */

	/* The rest is private. */
	struct cm *cm;
	uint64_t tid;
	bool disconnected;   /* DISCONNECTED has been reported */
	bool needs_rearming; /* there has been a LAP or a migration, so the QP is in RTS already */
	struct cm_peer_key peer_id, peer_qp;
	uint64_t response_time; /* how long the peer's CM may take */
	uint8_t max_retries, retries_left;
	uint64_t wait;
	bool sent_lost;	  /* the network has lost what was last sent */
	bool answer_lost; /* or the peer's answer, which its program has thus given already */
	struct timer_entry timer;
	uint8_t unanswered[CM_MAD_SIZE];
};

/* Answers to a request, besides an enum cm_reject_reason. */
enum {
	CM_REQUEST_TAKEN = 0, /* the id is now the owner's, to accept or reject, and to destroy */
	CM_REQUEST_IGNORED = -1, /* no answer, so the peer will ask again */
};

struct cm_callbacks {
	/* After a migration, `path` may start at another port of the adapter. */
	void (*send)(void *context, const struct cm_path *path, const void *mad);
	/* A REQ or SIDR_REQ has made a new id, which ends at once unless it is taken. */
	int (*request)(void *context, struct cm_id *id, const struct cm_message *message);
	/* `message` is the one that caused the event, if any did. */
	void (*event)(void *context, struct cm_id *id, enum rdma_cm_event_type type, int status,
		      const struct cm_message *message);
	/* A MAD was dropped or refused for a reason that no event tells. */
	void (*refused)(void *context, const struct cm_path *sender, const char *reason);
	/* Whether the adapter has the start of this path: CM_APR_LOADED, _INVALID_GID or
	 * _INVALID_LID. */
	enum cm_apr_status (*alternate)(void *context, const struct cm_path *path);
};

struct cm_config {
	uint64_t ca_guid;
	uint8_t ack_delay; /* the adapter's local_ca_ack_delay */
	bool roce;
	uint8_t seed[CM_SEED_SIZE]; /* ids and PSNs are as hard to guess as this is */
	struct cm_callbacks callbacks;
	void *context;
};

struct cm;

struct cm *cm_create(const struct cm_config *config);
/* Frees the ids that are left, and sends nothing: what a loss of power does. */
void cm_destroy(struct cm *cm);

/* Takes any CM_MAD_SIZE bytes. `sender` is the path back; only its address and P_Key count. */
void cm_receive(struct cm *cm, const struct cm_path *sender, const void *mad, uint64_t now);
/* Repeats or gives up what has not been answered in time. */
void cm_run(struct cm *cm, uint64_t now);
/* When cm_run() is next needed, or CM_NEVER. */
uint64_t cm_deadline(const struct cm *cm);
/* The network has lost a message that this CM sent, or that was for it. It may name no id. */
void cm_note_loss(struct cm *cm, const struct cm_message *message, bool sent);
/* `is_dead` says whether no CM is there to answer at the end of a path. */
void cm_survey_timeouts(struct cm *cm, struct timeouts *timeouts,
			bool (*is_dead)(void *context, const struct cm_path *path));

/* A message whose `remote_id` passes this is for this CM, whichever port of the adapter it came to.
 */
bool cm_has_id(const struct cm *cm, uint32_t local_id);
size_t cm_id_count(const struct cm *cm);
/* A number that earlier ones do not give away. */
uint32_t cm_random(struct cm *cm);

/* An id for cm_connect(). */
struct cm_id *cm_id_create(struct cm *cm, enum ibv_qp_type qp_type);
/* Sends, once, whatever tells the peer: a REJ, DREQ, DREP or SIDR_REP. */
void cm_id_destroy(struct cm_id *id);

/* These return -EINVAL in the wrong state, or if the private data does not fit. */

/* Sends a REQ, or a SIDR_REQ for a UD id. An id connects only once. */
int cm_connect(struct cm_id *id, const struct cm_path *path, uint64_t service_id,
	       const struct cm_offer *offer, uint64_t now);
/* Sends the REP or SIDR_REP. */
int cm_accept(struct cm_id *id, const struct cm_offer *offer, uint64_t now);
/* Sends the RTU. */
int cm_establish(struct cm_id *id);
/* Data has come before the RTU. -EISCONN if the RTU has come too. */
int cm_notify(struct cm_id *id);
/* The QP has migrated, so later messages take the alternate path, if the CM knows one. */
int cm_migrate(struct cm_id *id);
int cm_reject(struct cm_id *id, enum cm_reject_reason reason, const void *private_data,
	      size_t length, uint64_t now);
/* Sends a DREQ, or answers the peer's. In other states it does nothing. */
void cm_disconnect(struct cm_id *id, uint64_t now);

/*
 * What moves a connected QP to `state`, but for the port, the P_Key index and the address, which
 * the owner derives from the path; and likewise for the alternate path. After a LAP or a migration,
 * RTS stands for loading that path and rearming the QP.
 */
int cm_qp_attributes(const struct cm_id *id, enum ibv_qp_state state,
		     struct ib_uverbs_qp_attr *attributes);
/* How long the id waits in all for an answer to a request, unless the peer asks for more time. */
static inline uint64_t cm_patience(const struct cm_id *id)
{
	return id->response_time * (id->max_retries + 1U);
}

/* The QP's `timeout`. */
uint8_t cm_qp_timeout(const struct cm_id *id);
/* How long that QP repeats a request before RETRY_EXC_ERR, or CM_NEVER. */
uint64_t cm_time_to_failure(const struct cm_id *id);
/* No SA tells a path's PacketLifeTime on RoCE: it follows from the id's `ack_timeout`. */
uint8_t cm_roce_packet_life_time(int ack_timeout);

const char *cm_state_name(enum cm_state state);
