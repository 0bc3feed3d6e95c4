/*
 * A warden is the process that stops and kills a host's processes, and silences their sockets. Its
 * standard input is a connection to the daemon. It answers each MSG_ORDER with a MSG_WARNING for
 * each thing that it could not do, and then an empty MSG_ORDER.
 */
#pragma once

#include "ipc/message.h"

#define WARDEN_NAME "weft-warden" /* beside the daemon */

enum {
	MAX_SPARED = 64,
	MAX_ORDER_CLIENTS = 512,
	MAX_WARNINGS = 100, /* for one order */
	SILENT_TTL = 255,   /* as IP_MINTTL, it makes a socket drop all that comes */
};

/* Names a process in a way that is the same from every PID namespace. */
struct process_name {
	uint64_t start_time; /* in clock ticks since boot */
	uint64_t own_pid;    /* what getpid() gives it */
};

/* The command that gave a fault, and its ancestors. */
struct spared {
	uint64_t count;
	struct process_name names[MAX_SPARED];
};

/* Says that a host has entered `state`. With `host` 0, it asks for a job's processes to be killed.
 */
struct order {
	uint32_t fabric;
	uint32_t host;
	uint32_t state; /* an enum host_state */
	uint32_t job;
	uint32_t silence; /* not 0: the sockets of the processes are to be silenced */
	uint32_t share;	  /* not 0: the daemon wants a copy of each, in a MSG_SOCKET */
	struct spared spared;
	/* Processes that belong to the host whatever their marks say. Ends at the first 0. */
	int32_t clients[MAX_ORDER_CLIENTS];
};

_Static_assert(sizeof(struct order) <= MESSAGE_MAX_BODY, "an order is one message");

/* The body of MSG_WARDEN. */
struct warden_offer {
	uint64_t pid_namespace; /* its inode */
	uint64_t pid;		/* in that namespace */
};
