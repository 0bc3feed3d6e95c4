/*
 * Calls on the emulated character devices of /dev/infiniband.
 *
 * The descriptor that a program sees is one end of a socket pair. It carries only readiness: it
 * gets a byte for each event, and holds at least one while the device is readable. Its abstract
 * name marks it as a device.
 *
 * As a rule it travels with a call, which tells the daemon what file is meant and lets it take
 * bytes out again. That is slow, so a call that will hardly take an event names the file by the
 * nonce in its name instead.
 */
#pragma once

#include <inttypes.h>

#include "ipc/message.h"

/* Results that never reach the program. */
enum {
	DEVICE_WAIT = -512,    /* wait until the descriptor is readable, and call again */
	DEVICE_NEED_FD = -513, /* call again, with the descriptor, and any other in the reply */
};

enum device_operation {
	DEVICE_OPEN,   /* the data is the file's name; the reply brings the descriptor */
	DEVICE_REOPEN, /* goes on with an open that had to wait */
	DEVICE_READ,
	DEVICE_WRITE,
	DEVICE_IOCTL,
	DEVICE_SYNC, /* only brings the descriptor, for `holds_stale_bytes` */
	DEVICE_LIST, /* on no file: how many adapters the host has, and a device_listing of each */
};

struct device_listing {
	char name[DEVICE_NAME_SIZE];
	uint64_t guid;	   /* of the node, in host byte order */
	int32_t index;	   /* unique in the host, and new after each failure or removal */
	uint16_t position; /* in the host, from 0; it never changes */
	uint16_t port_count;
};

struct device_request {
	uint32_t operation;
	int32_t other_fd; /* the caller's number for the second descriptor, if there is one */
	uint64_t nonce;	  /* names the file, if no descriptor comes with the call */
	uint64_t address; /* of the buffer, or the ioctl's argument */
	uint64_t length;  /* of the buffer; the ioctl's command; or 1 in a program's first open of
			     rdma_cm */
	uint64_t user;	  /* the caller's effective one, for the profile's cm_checks_opener alone */
	uint64_t site;	  /* of the call, if the process has observers; else 0 */
	uint32_t observers[MAX_OBSERVERS];
	/* A write that fits is here too, which saves the daemon reading it from the caller. */
	unsigned char data[];
};

/* To a call on an open file. The status is the call's result. */
struct device_reply {
	int32_t other_fd;	/* with DEVICE_NEED_FD; else -1 */
	bool holds_stale_bytes; /* some must be taken out of the descriptor */
};

enum {
	DEVICE_MAX_INLINE = MESSAGE_MAX_BODY - sizeof(struct device_request),
	DEVICE_MAX_WRITE = 33 << 20,
};

enum {
	RDMA_CM_MAJOR = 10,
	RDMA_CM_MINOR = 58,
};

#define DEVICE_SOCKET_PREFIX "weft-device"

/* The abstract name of the visible socket is the prefix, then major, minor and a nonce. */
#define DEVICE_SOCKET_FORMAT DEVICE_SOCKET_PREFIX ":%u:%u:%016" PRIx64
