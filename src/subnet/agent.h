/*
 * MAD agents: how software on a node uses QP0 and QP1. As in Linux, this layer routes responses
 * by TID, repeats requests until they time out, and does RMPP.
 *
 * Callbacks run only inside subnet_run(), never inside a call made here. They may send, cancel,
 * register and unregister, their own agent included.
 */
#pragma once

#include "base/timeouts.h"
#include "subnet/subnet.h"

enum {
	MAD_SIZE = 256,
	MAD_MAX_MESSAGE = 32 << 20, /* the longest RMPP message */
};

/* The other end of a MAD. That of a received MAD is also the address for the answer. */
struct mad_peer {
	uint32_t qpn;
	uint32_t qkey; /* UMAD_QKEY for QP1 */
	uint16_t lid;
	uint8_t sl;
	uint8_t path_bits;   /* of the local LID */
	uint16_t pkey_index; /* in the local table */
	bool global;	     /* the fields below are valid; needed on RoCE */
	uint8_t gid_index;   /* of the local GID */
	uint8_t hop_limit;
	uint8_t traffic_class;
	uint32_t flow_label;
	struct gid gid;
};

struct mad_message {
	struct mad_peer peer;
	/* From the common header on. With RMPP: the headers once, then all the data. */
	const void *data;
	size_t length; /* received: MAD_SIZE, or any length with RMPP; sent: padded with zeros */
	/*
	 * With a timeout the MAD is a request that awaits a response: the upper 32 bits of its TID
	 * become the agent's, and it is sent `retries` + 1 times at most. Otherwise it is sent
	 * once, as it is, and a response to it is dropped.
	 */
	uint32_t timeout_ms;
	uint32_t retries;
	void *request; /* the sender's own; comes back with the response or the timeout */
};

struct mad_agent_config {
	uint8_t qpn;
	uint8_t mgmt_class; /* 0 for an agent that takes no requests, of whatever class */
	uint8_t class_version;
	uint32_t oui;	     /* for classes 0x30 to 0x4f */
	uint64_t methods[2]; /* bit N: the agent takes incoming MADs of method N */
	bool rmpp;	     /* segment and reassemble here */
	/* A MAD of one of `methods`, or a response. The message lasts until the call returns. */
	void (*receive)(void *context, const struct mad_message *message);
	/* The message as it was sent, which got no response. NULL if none is ever awaited. */
	void (*timed_out)(void *context, const struct mad_message *message);
	void *context;
};

struct mad_agent;

/*
 * -EINVAL if the class does not suit the QP or RMPP, or another agent of the port has one of the
 * methods; -EPROTONOSUPPORT for QP0 on RoCE. Agents outlast link changes and power cycles.
 */
int mad_agent_register(struct subnet_port *port, const struct mad_agent_config *config,
		       struct mad_agent **agent);
/* Its outstanding requests end without a callback. What it has already sent still leaves. */
void mad_agent_unregister(struct mad_agent *agent);

/* The upper 32 bits of the TIDs whose responses come to this agent. */
uint32_t mad_agent_id(const struct mad_agent *agent);
/* How many of its messages await a response or an ACK. */
unsigned int mad_agent_outstanding(const struct mad_agent *agent);
/* Notes their timeouts as certain. The subnet must have nothing due. */
void mad_agent_survey_timeouts(struct mad_agent *agent, struct timeouts *timeouts);

/*
 * Copies the message and queues it. -EINVAL if it is malformed, is longer than MAD_SIZE without
 * RMPP, or has the TID and class of an outstanding request. A MAD that cannot be delivered is
 * no error: it is lost.
 */
int mad_agent_send(struct mad_agent *agent, const struct mad_message *message);
/* Ends, without a callback, the outstanding sends that carry this `request`. */
void mad_agent_cancel(struct mad_agent *agent, const void *request);

/* One MAD on the network: a UD SEND. */
struct mad_packet {
	struct address address;
	uint16_t pkey;
	uint32_t source_qp;
	uint32_t destination_qp;
	uint32_t qkey;
	_Alignas(8) uint8_t data[MAD_SIZE];
};

/* Queues a copy of a packet that intercept_mad() kept, to be routed from `source`. */
void mad_packet_forward(struct subnet_port *source, const struct mad_packet *packet);
/* Queues a copy of a packet that came to the port's QP1 some other way: a UD QP, or the wire. */
void mad_packet_deliver(struct subnet_port *port, const struct mad_packet *packet);
