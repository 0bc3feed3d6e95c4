/* The CM's messages (management class 0x07), decoded into host order. */
#pragma once

#include <infiniband/umad_cm.h>
#include <stddef.h>

#include "proto/address.h"

enum {
	CM_MAD_SIZE = 256,
	CM_CLASS_VERSION = 2,
	CM_MAX_PRIVATE_DATA = 224,
};

/* Which message an MRA or a REJ speaks of. */
enum cm_subject {
	CM_ABOUT_REQ,
	CM_ABOUT_REP,
	CM_ABOUT_OTHER,
};

enum cm_transport {
	CM_TRANSPORT_RC = 0,
	CM_TRANSPORT_UC = 1,
	CM_TRANSPORT_EXTENDED = 3,
	CM_EXTENDED_XRC = 1,
};

enum cm_reject_reason {
	CM_REJ_NO_QP = 1,
	CM_REJ_NO_RESOURCES = 3,
	CM_REJ_TIMEOUT = 4,
	CM_REJ_UNSUPPORTED = 5,
	CM_REJ_INVALID_COMM_ID = 6,
	CM_REJ_INVALID_SERVICE_ID = 8,
	CM_REJ_INVALID_TRANSPORT = 9,
	CM_REJ_STALE_CONNECTION = 10,
	CM_REJ_INVALID_GID = 12,
	CM_REJ_INVALID_LID = 13,
	CM_REJ_INVALID_ALTERNATE_GID = 18,
	CM_REJ_INVALID_ALTERNATE_LID = 19,
	CM_REJ_INVALID_MTU = 26,
	CM_REJ_CONSUMER = 28,
	CM_REJ_VENDOR_OPTION = 35,
};

enum cm_sidr_status {
	CM_SIDR_SUCCESS,
	CM_SIDR_UNSUPPORTED,
	CM_SIDR_REJECTED,
};

enum cm_apr_status {
	CM_APR_LOADED = 0,
	CM_APR_INVALID_COMM_ID = 1,
	CM_APR_IS_CURRENT = 5,
	CM_APR_INVALID_QPN = 6,
	CM_APR_INVALID_LID = 7,
	CM_APR_INVALID_GID = 8,
};

/* Enhanced connection establishment: two numbers that only the adapters' drivers understand. */
struct cm_ece {
	uint32_t vendor_id;
	uint32_t options;
};

/* A path as a REQ or a LAP describes it: from the message's sender. */
struct cm_message_path {
	struct address address; /* `global` does not travel */
	uint8_t rate;
	uint8_t subnet_local;
	uint8_t ack_timeout;
};

/* The fields of all messages; those that `attribute` lacks are 0. "Local" is the sender. */
struct cm_message {
	uint16_t attribute; /* UMAD_CM_ATTR_* */
	uint64_t tid;
	uint32_t local_id;
	uint32_t remote_id; /* also the request id of a SIDR_REP */
	uint64_t service_id;
	uint64_t ca_guid; /* in a REJ: the additional information, if the reason is a timeout */
	uint32_t qkey;
	uint32_t qpn; /* in a DREQ or LAP: the receiver's */
	uint32_t xrc_qpn;
	uint32_t psn;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t transport;
	uint8_t extended_transport;
	uint8_t flow_control;
	uint8_t srq;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint8_t local_response_timeout;
	uint8_t remote_response_timeout;
	uint8_t max_retries;
	uint8_t ack_delay;
	uint8_t service_timeout;

	struct cm_message_path primary;
	struct cm_message_path alternate; /* in a REQ, there is none if its `slid` is 0 */
	uint16_t pkey;
	uint8_t mtu;

	uint8_t subject; /* enum cm_subject */
	uint16_t reason; /* of a REJ, or the status of a SIDR_REP or APR */
	uint8_t information_length;
	struct cm_ece ece;
	uint8_t private_data[CM_MAX_PRIVATE_DATA];
};

/* Returns NULL, or why these CM_MAD_SIZE bytes are not a message that we know. */
const char *cm_decode(const void *mad, struct cm_message *message);
/* A value that is too wide for its field loses its upper bits. */
void cm_encode(const struct cm_message *message, void *mad);

/* No length travels: a message always carries this much private data. */
size_t cm_private_data_size(uint16_t attribute);
const char *cm_message_name(uint16_t attribute);
const char *cm_reject_text(uint16_t reason);
