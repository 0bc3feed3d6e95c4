/* What agent.c and rmpp.c share. */
#pragma once

#include "subnet/private.h"

/* What tells one transaction of an agent from another. */
struct transaction {
	__be64 tid;
	uint8_t mgmt_class;
	bool response;
	uint16_t lid; /* the peer's, if the peer chose the TID; otherwise 0 */
};

struct mad_agent {
	struct subnet_port *port;
	struct mad_agent_config config;
	uint32_t id;
	GHashTable *sends;	/* struct mad_send, by its transaction */
	GHashTable *receptions; /* RMPP messages being reassembled, by their transaction */
};

/* A message that awaits a response, or is being sent in segments, or both in turn. */
struct mad_send {
	struct transaction transaction;
	struct mad_agent *agent;
	struct mad_message message; /* owns its data */
	uint32_t retries_left;
	struct subnet_timer timer;

	uint32_t segments; /* 0 without RMPP */
	uint32_t sent;
	uint32_t acknowledged;
	uint32_t window_end;
};

static inline struct timers *agent_timers(const struct mad_agent *agent)
{
	return &agent->port->node->subnet->timers;
}

/* agent.c */
void agent_transmit(struct mad_agent *agent, const struct mad_peer *peer, const void *mad);
/* Hands a whole message to the agent, which may be gone afterwards. */
void agent_deliver(struct mad_agent *agent, struct mad_message *message);
/* Finds the send of which `header`, with `response` as its direction, is a part. */
struct mad_send *agent_find_send(struct mad_agent *agent, const struct umad_hdr *header,
				 bool response, uint16_t peer_lid);
/* All of the message has left: waits for the response, or ends the send. */
void agent_sent(struct mad_send *send);
/* Ends the send as timed out. The agent may be gone afterwards. */
void agent_give_up(struct mad_send *send);

/* rmpp.c */
/* Sends the segments from the first that has no ACK; from the start if all have one. */
void rmpp_send(struct mad_send *send);
/* The agent may be gone afterwards. */
void rmpp_receive(struct mad_agent *agent, const struct mad_peer *peer,
		  const struct umad_rmpp_packet *mad);
void rmpp_reception_free(void *reception);
