/* A watched host, and the probes that ask its kernel whether it runs. */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "watch/weft-watch.h"

/*
 * The timeout is cut into this many ticks, each with a probe of its own, because the kernel
 * repeats a lost one only after seconds. Ticks are counted and time is not, so that a watcher
 * which was itself stopped or starved blames nobody.
 */
enum {
	TICKS = 8,
	/* A host that has just answered is left alone for this many of them. */
	RESTING_TICKS = 2,
};

struct probe {
	struct host *host;
	struct rdma_cm_id *id; /* NULL once it is over */
	bool asks_sa;	       /* for a new path, although one may be known */
	bool awaits_path;
};

struct host {
	LIST_ENTRY(host) entry;
	struct sockaddr_storage address;
	unsigned users;

	enum weft_watch_state state; /* 0 before the first verdict */
	enum weft_watch_cause cause;
	bool has_news;

	struct probe probes[TICKS];
	unsigned probes_sent;
	unsigned unanswered; /* ticks since the last answer */
	bool unroutable;     /* the latest probe to get that far found no way to the host */
	bool sa_failed;
	uint8_t link_layer; /* 0 until known */

	/* On InfiniBand: the path of the last answered probe, and our port for it. */
	bool has_path;
	struct ibv_sa_path_rec path;
	char device[IBV_SYSFS_NAME_MAX];
	int port;
};

/* Judges the probes so far and sends another. Fails only if our own side does. */
int host_tick(struct host *host, struct rdma_event_channel *channel);
int host_probe(struct host *host, struct rdma_event_channel *channel);
/* Takes over an event of a probe's id, and acknowledges it. */
void host_take_event(struct rdma_cm_event *event);
void host_learn_path(struct host *host, const struct rdma_cm_id *id);
void host_lost_port(struct host *host);
void host_end_probes(struct host *host);
