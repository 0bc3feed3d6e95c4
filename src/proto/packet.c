#include "proto/packet.h"

#include "proto/grh.h"

enum {
	SEND = IS_SEND | HAS_PAYLOAD,
	WRITE = IS_WRITE | HAS_PAYLOAD,
	READ_RESPONSE = IS_READ | IS_RESPONSE | HAS_PAYLOAD,
	ONLY = IS_FIRST | IS_LAST,
};

static const struct {
	const char *name;
	unsigned int traits;
} operations[OP_MASK + 1] = {
	[OP_SEND_FIRST] = { "SEND_FIRST", SEND | IS_FIRST },
	[OP_SEND_MIDDLE] = { "SEND_MIDDLE", SEND },
	[OP_SEND_LAST] = { "SEND_LAST", SEND | IS_LAST },
	[OP_SEND_LAST_IMM] = { "SEND_LAST_IMM", SEND | IS_LAST | HAS_IMM },
	[OP_SEND_ONLY] = { "SEND_ONLY", SEND | ONLY },
	[OP_SEND_ONLY_IMM] = { "SEND_ONLY_IMM", SEND | ONLY | HAS_IMM },
	[OP_WRITE_FIRST] = { "WRITE_FIRST", WRITE | IS_FIRST | HAS_RETH },
	[OP_WRITE_MIDDLE] = { "WRITE_MIDDLE", WRITE },
	[OP_WRITE_LAST] = { "WRITE_LAST", WRITE | IS_LAST },
	[OP_WRITE_LAST_IMM] = { "WRITE_LAST_IMM", WRITE | IS_LAST | HAS_IMM },
	[OP_WRITE_ONLY] = { "WRITE_ONLY", WRITE | ONLY | HAS_RETH },
	[OP_WRITE_ONLY_IMM] = { "WRITE_ONLY_IMM", WRITE | ONLY | HAS_RETH | HAS_IMM },
	[OP_READ_REQUEST] = { "READ_REQUEST", IS_READ | ONLY | HAS_RETH },
	[OP_READ_RESPONSE_FIRST] = { "READ_RESPONSE_FIRST", READ_RESPONSE | IS_FIRST | HAS_AETH },
	[OP_READ_RESPONSE_MIDDLE] = { "READ_RESPONSE_MIDDLE", READ_RESPONSE },
	[OP_READ_RESPONSE_LAST] = { "READ_RESPONSE_LAST", READ_RESPONSE | IS_LAST | HAS_AETH },
	[OP_READ_RESPONSE_ONLY] = { "READ_RESPONSE_ONLY", READ_RESPONSE | ONLY | HAS_AETH },
	[OP_ACK] = { "ACK", IS_RESPONSE | ONLY | HAS_AETH },
	[OP_ATOMIC_ACK] = { "ATOMIC_ACK",
			    IS_ATOMIC | IS_RESPONSE | ONLY | HAS_AETH | HAS_ATOMICACKETH },
	[OP_COMPARE_SWAP] = { "COMPARE_SWAP", IS_ATOMIC | ONLY | HAS_ATOMICETH },
	[OP_FETCH_ADD] = { "FETCH_ADD", IS_ATOMIC | ONLY | HAS_ATOMICETH },
	[OP_SEND_LAST_INV] = { "SEND_LAST_INV", SEND | IS_LAST | HAS_IETH },
	[OP_SEND_ONLY_INV] = { "SEND_ONLY_INV", SEND | ONLY | HAS_IETH },
	[OP_ATOMIC_WRITE] = { "ATOMIC_WRITE", WRITE | ONLY | HAS_RETH },
};

unsigned int opcode_traits(uint8_t opcode)
{
	unsigned int traits = operations[opcode & OP_MASK].traits;

	switch (opcode & SERVICE_MASK) {
	case SERVICE_RC:
		return traits;
	case SERVICE_XRC:
		return traits && !(traits & IS_RESPONSE) ? traits | HAS_XRCETH : traits;
	case SERVICE_UC:
		return (opcode & OP_MASK) <= OP_WRITE_ONLY_IMM ? traits : 0;
	case SERVICE_UD:
		return opcode == OPCODE_UD_SEND || opcode == OPCODE_UD_SEND_IMM ? traits | HAS_DETH
										: 0;
	default:
		return 0;
	}
}

const char *opcode_name(uint8_t opcode)
{
	return opcode_traits(opcode) ? operations[opcode & OP_MASK].name : NULL;
}

size_t opcode_header_size(uint8_t opcode)
{
	/* In the order of the HAS_ bits, from DETH to IETH. */
	static const uint8_t sizes[] = { DETH_BYTES, 4, 16, 28, 4, 8, 4, 4 };
	unsigned int traits = opcode_traits(opcode);
	size_t size = BTH_BYTES;

	for (unsigned int bit = 0; bit < sizeof(sizes); bit++)
		size += traits & 1U << bit ? sizes[bit] : 0;
	return size;
}
