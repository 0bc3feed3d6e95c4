#include "daemon/ucma/call.h"

int ucma_respond(const struct ucma_call *call, uint64_t address, const void *response, size_t size)
{
	const struct ucma_abi_cmd_hdr *header = call->command;

	if (header->out < size)
		return -ENOSPC;
	if (call->answer) {
		memcpy(call->answer->response, response, size);
		call->answer->size = size;
		return 0;
	}
	return client_write_memory(call->device_call->client, address, response, size);
}
