/* A process that our QPs send to, which may be this one. All QPs that send to it share this. */
#pragma once

#include "preload/objects/process.h"

#define POSITION_UNKNOWN UINT64_MAX

struct peer {
	LIST_ENTRY(peer) link;
	uint32_t id;
	unsigned int references;
	struct process_page *page;
	/* It comes with the mem_fd, and is 0 if the daemon allows no other way. */
	pid_t pid;
	atomic_bool refuses_pid; /* the kernel does not let us copy by it */

	pthread_mutex_t lock; /* held for one seek and one call on the mem_fd */
	struct private_fd mem_fd;
	uint64_t position;   /* where we left the mem_fd; the daemon may have poisoned it since */
	uint64_t last_write; /* the position at which the last RDMA WRITE began */
	struct private_fd maps; /* its /proc/PID/maps, once an on-demand region has needed that */
	bool tried_maps;
};

/* The peer behind a destination, with a reference. NULL if its page cannot be mapped. */
struct peer *peer_get(struct process *process, const struct destination_info *info);
void peer_put(struct process *process, struct peer *peer);
/* With the peer's lock held: asks the daemon for the mem_fd. The peer may still have none after. */
COLD void peer_fetch_mem_fd(struct process *process, struct peer *peer);
/* Whether it has pages there that allow the access. False if that cannot be found out. */
bool peer_pages_allow(struct peer *peer, uint64_t address, uint32_t length, bool write);
void peer_drop_mem_fd(struct process *process, struct peer *peer);
/* In a child that has just been forked, so with no lock. */
void peers_close_mem_fds(struct process *parent);
