/* A client is a process that has attached to a host. */
#pragma once

#include <sys/types.h>

#include "daemon/fabric.h"
#include "daemon/signals.h"

struct client {
	struct host *host;
	uint32_t id; /* from 1; never used again */
	pid_t pid;   /* as the daemon sees it; 0 from a PID namespace that it cannot see */
	int memory;  /* its /proc/thread-self/mem; the core uses only pread and pwrite on it */
	struct signal_target signals;
	char command[16];
	uint32_t observers[MAX_OBSERVERS]; /* as in ENV_OBSERVERS; the rest are 0 */

	/* Each module's own. */
	struct adapter_client *adapter;
	struct client_faults *faults;
};

/*
 * Answers the request that the client waits on, now or in a later turn. The descriptors stay the
 * caller's. Never blocks: a client that cannot take the reply is ended.
 */
void client_reply(struct client *client, int status, const void *body, size_t length,
		  const int *fds, unsigned int fd_count);

/*
 * Ends a client for bad input, with the reason in the event log. No more of its requests are read;
 * client_gone is called in a later task, so the caller's pointers stay valid.
 */
void client_fail(struct client *client, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Copy from and to the client's address space. 0, or -EFAULT unless every byte was copied. */
int client_read_memory(const struct client *client, uint64_t address, void *data, size_t length);
int client_write_memory(const struct client *client, uint64_t address, const void *data,
			size_t length);
/* The same, with the last `tail` bytes landing after the others. */
int client_write_tail_last(const struct client *client, uint64_t address, const void *data,
			   size_t length, size_t tail);
