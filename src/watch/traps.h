/*
 * A subscription, on one InfiniBand port, to the subnet manager's news of ports (traps 64 and 65).
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <sys/queue.h>

struct traps {
	LIST_ENTRY(traps) entry;
	char device[IBV_SYSFS_NAME_MAX];
	int port;
	int fd; /* -1 while we may not use umad, or another program receives the port's reports */
	uint32_t agent;
	uint32_t transaction;
	unsigned confirmed; /* a bit for each of the two traps */
};

struct port_news {
	union ibv_gid gid;
	bool in_service;
};

/* Tries to become the port's receiver of reports. */
bool traps_open(struct traps *traps);
/* Asks the SA for reports. Worth repeating, since a new subnet manager knows nothing of us. */
void traps_subscribe(struct traps *traps);
bool traps_subscribed(const struct traps *traps);
/* Returns 1 with news, 0 if there is none, or a negative errno. */
int traps_next(struct traps *traps, struct port_news *news);
void traps_close(struct traps *traps);
