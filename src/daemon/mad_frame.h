/* A MAD as the UD packet that carries it. */
#pragma once

#include "proto/packet.h"
#include "subnet/agent.h"

/* The payload points into `mad`. */
static inline struct packet packet_of_mad(const struct mad_packet *mad)
{
	return (struct packet){
		.address = mad->address,
		.opcode = OPCODE_UD_SEND,
		.pkey = mad->pkey,
		.destination_qp = mad->destination_qp,
		.qkey = mad->qkey,
		.source_qp = mad->source_qp,
		.length = MAD_SIZE,
		.payload = mad->data,
	};
}
