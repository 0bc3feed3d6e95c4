/*
 * What Linux has added to rdma_cm since the oldest headers that we build with. The names differ
 * from those in newer headers, so that both can be included.
 */
#pragma once

#include <stdint.h>

enum {
	UCMA_COMMAND_RESOLVE_SERVICE = 23,
	UCMA_COMMAND_WRITE_EVENT = 24,
	UCMA_QUERY_SERVICES = 3,
};

enum {
	UCMA_EVENT_ADDRINFO_RESOLVED = 16,
	UCMA_EVENT_ADDRINFO_ERROR = 17,
	UCMA_EVENT_USER = 18,
	UCMA_EVENT_INTERNAL = 19, /* librdmacm's message to itself */
};

enum {
	UCMA_SERVICE_BY_ID = 1 << 0,
	UCMA_SERVICE_BY_NAME = 1 << 1,
};

struct ucma_abi_resolve_service {
	uint32_t cmd;
	uint16_t in, out;
	uint32_t id;
	uint64_t service_id;
	char name[64];
	uint32_t flags;
	uint32_t reserved;
};

struct ucma_abi_write_event {
	uint32_t cmd;
	uint16_t in, out;
	uint32_t id;
	uint32_t reserved;
	uint32_t event;
	uint32_t status;
	uint64_t argument; /* the start of a union, of which nothing else is used */
};
