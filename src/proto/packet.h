/* A transport packet, decoded and in host order, and what each opcode means. */
#pragma once

#include <stddef.h>

#include "proto/address.h"
#include "proto/psn.h"

enum {
	PACKET_PAYLOAD_MAX = 4096,
};

/* An opcode is a service plus an operation. */
enum packet_service {
	SERVICE_RC = 0x00,
	SERVICE_UC = 0x20,
	SERVICE_UD = 0x60,
	SERVICE_CNP = 0x80,
	SERVICE_XRC = 0xa0,
	SERVICE_MASK = 0xe0,
};

enum packet_operation {
	OP_SEND_FIRST = 0x00,
	OP_SEND_MIDDLE = 0x01,
	OP_SEND_LAST = 0x02,
	OP_SEND_LAST_IMM = 0x03,
	OP_SEND_ONLY = 0x04,
	OP_SEND_ONLY_IMM = 0x05,
	OP_WRITE_FIRST = 0x06,
	OP_WRITE_MIDDLE = 0x07,
	OP_WRITE_LAST = 0x08,
	OP_WRITE_LAST_IMM = 0x09,
	OP_WRITE_ONLY = 0x0a,
	OP_WRITE_ONLY_IMM = 0x0b,
	OP_READ_REQUEST = 0x0c,
	OP_READ_RESPONSE_FIRST = 0x0d,
	OP_READ_RESPONSE_MIDDLE = 0x0e,
	OP_READ_RESPONSE_LAST = 0x0f,
	OP_READ_RESPONSE_ONLY = 0x10,
	OP_ACK = 0x11,
	OP_ATOMIC_ACK = 0x12,
	OP_COMPARE_SWAP = 0x13,
	OP_FETCH_ADD = 0x14,
	OP_SEND_LAST_INV = 0x16,
	OP_SEND_ONLY_INV = 0x17,
	OP_ATOMIC_WRITE = 0x1d,
	OP_MASK = 0x1f,
};

enum {
	OPCODE_UD_SEND = SERVICE_UD | OP_SEND_ONLY,
	OPCODE_UD_SEND_IMM = SERVICE_UD | OP_SEND_ONLY_IMM,
	OPCODE_CNP = 0x81, /* congestion notification */
};

enum packet_trait {
	/* The headers that follow the BTH, in the order in which they do. */
	HAS_DETH = 1 << 0,
	HAS_XRCETH = 1 << 1,
	HAS_RETH = 1 << 2,
	HAS_ATOMICETH = 1 << 3,
	HAS_AETH = 1 << 4,
	HAS_ATOMICACKETH = 1 << 5,
	HAS_IMM = 1 << 6,
	HAS_IETH = 1 << 7,
	HAS_PAYLOAD = 1 << 8,

	IS_FIRST = 1 << 9, /* an ONLY packet is both first and last */
	IS_LAST = 1 << 10,
	IS_SEND = 1 << 11,
	IS_WRITE = 1 << 12,
	IS_READ = 1 << 13,
	IS_ATOMIC = 1 << 14,
	IS_RESPONSE = 1 << 15, /* goes to the requester */
};

enum aeth_syndrome {
	AETH_KIND_MASK = 0xe0,
	AETH_VALUE_MASK = 0x1f,
	AETH_KIND_ACK = 0x00,
	AETH_KIND_RNR = 0x20, /* plus a timer code */
	AETH_KIND_NAK = 0x60,
	AETH_ACK = 0x1f, /* with no credit count */
	AETH_NAK_SEQUENCE = 0x60,
	AETH_NAK_INVALID_REQUEST = 0x61,
	AETH_NAK_REMOTE_ACCESS = 0x62,
	AETH_NAK_REMOTE_OPERATION = 0x63,
};

/* Fields of headers that the opcode lacks mean nothing. */
struct packet {
	struct address address;
	uint16_t udp_port; /* RoCE: the source port, or 0 for one derived from the QP number */
	uint16_t ip_id;	   /* RoCE over IPv4: the identification, which the ICRC covers */

	uint8_t opcode;
	bool solicited;
	bool ack_request;
	bool rearmed; /* MigReq is clear: the sender is ready to migrate to its alternate path */
	uint16_t pkey;
	uint32_t destination_qp;
	uint32_t psn;

	uint32_t qkey;		 /* DETH */
	uint32_t source_qp;	 /* DETH; the engine sets it in every packet that it sends */
	uint32_t srqn;		 /* XRCETH */
	uint64_t remote_address; /* RETH, AtomicETH */
	uint32_t rkey;		 /* RETH, AtomicETH, IETH */
	uint32_t dma_length;	 /* RETH */
	uint64_t swap_add;	 /* AtomicETH */
	uint64_t compare;	 /* AtomicETH */
	uint64_t original;	 /* AtomicAckETH */
	uint8_t syndrome;	 /* AETH */
	uint32_t msn;		 /* AETH */
	uint32_t imm;		 /* in network byte order, as verbs has it */

	uint32_t length; /* of the payload, without padding */
	const uint8_t *payload;
};

/* A set of enum packet_trait; 0 if the opcode is not known. */
unsigned int opcode_traits(uint8_t opcode);
/* Without the service, such as "WRITE_FIRST" or "ACK"; NULL if the opcode is not known. */
const char *opcode_name(uint8_t opcode);
/* The size of the BTH and of the headers that follow it. */
size_t opcode_header_size(uint8_t opcode);
