#include "preload/objects/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "ipc/maps.h"
#include "preload/objects/mapping.h"

static void free_peer(struct process *process, struct peer *peer)
{
	mapping_put(process, peer->page);
	private_fd_close(&peer->mem_fd);
	private_fd_close(&peer->maps);
	free(peer);
}

/* Takes a reference on the peer if it is known; else lists `fresh`, unless that is NULL too. */
static struct peer *share_peer(struct process *process, uint32_t id, struct peer *fresh)
{
	struct peer *peer;

	pthread_mutex_lock(&process->peers_lock);
	LIST_FOREACH(peer, &process->peers, link)
		if (peer->id == id)
			break;
	if (!peer && fresh) {
		peer = fresh;
		LIST_INSERT_HEAD(&process->peers, peer, link);
	}
	if (peer)
		peer->references++;
	pthread_mutex_unlock(&process->peers_lock);
	return peer;
}

struct peer *peer_get(struct process *process, const struct destination_info *info)
{
	struct peer *peer = share_peer(process, info->peer, NULL);
	struct peer *fresh = peer ? NULL : calloc(1, sizeof(*fresh));

	if (!fresh)
		return peer;
	fresh->id = info->peer;
	fresh->position = POSITION_UNKNOWN;
	fresh->page = mapping_get(process, info->peer_page);
	pthread_mutex_init(&fresh->lock, NULL);
	if (fresh->page)
		peer = share_peer(process, info->peer, fresh);
	if (peer != fresh)
		free_peer(process, fresh);
	return peer;
}

void peer_put(struct process *process, struct peer *peer)
{
	bool last;

	pthread_mutex_lock(&process->peers_lock);
	last = !--peer->references;
	if (last) {
		LIST_REMOVE(peer, link);
		process->mem_fd_count -= peer->mem_fd.inode != 0;
	}
	pthread_mutex_unlock(&process->peers_lock);
	if (last)
		free_peer(process, peer);
}

void peers_close_mem_fds(struct process *parent)
{
	struct peer *peer;

	LIST_FOREACH(peer, &parent->peers, link) {
		private_fd_close(&peer->mem_fd);
		private_fd_close(&peer->maps);
	}
}

static void open_maps(struct peer *peer)
{
	char pid[16];
	int maps;

	snprintf(pid, sizeof(pid), "%d", peer->pid);
	maps = peer->pid ? maps_open(pid) : -1;
	if (maps >= 0)
		private_fd_adopt(&peer->maps, maps);
	peer->tried_maps = true;
}

bool peer_pages_allow(struct peer *peer, uint64_t address, uint32_t length, bool write)
{
	int cause = errno;
	bool allowed;

	pthread_mutex_lock(&peer->lock);
	if (!peer->tried_maps)
		open_maps(peer);
	allowed =
		peer->maps.inode &&
		maps_reach(peer->maps.fd, address, address + length, write).end >= address + length;
	pthread_mutex_unlock(&peer->lock);
	errno = cause;
	return allowed;
}

/* Destinations that still count on the mem_fd have closed gates, so none writes through it. */
void peer_drop_mem_fd(struct process *process, struct peer *peer)
{
	pthread_mutex_lock(&peer->lock);
	pthread_mutex_lock(&process->peers_lock);
	process->mem_fd_count -= peer->mem_fd.inode != 0;
	private_fd_close(&peer->mem_fd);
	peer->mem_fd.fd = -1; /* they may still seek, and the number may be given out again */
	pthread_mutex_unlock(&process->peers_lock);
	pthread_mutex_unlock(&peer->lock);
}

/* The program's own descriptors come first: mem_fds may have a quarter of its limit. */
void peer_fetch_mem_fd(struct process *process, struct peer *peer)
{
	struct rlimit limit;
	struct call call;

	getrlimit(RLIMIT_NOFILE, &limit);
	call_init(&call, VERBS_GET_MEM_FD, NO_OBJECT, 0);
	call.request.peer = peer->id;
	pthread_mutex_lock(&process->peers_lock);
	if (process->mem_fd_count < limit.rlim_cur / 4 && !call_daemon(process, &call)) {
		private_fd_adopt(&peer->mem_fd, call.fd);
		peer->pid = call.reply.pid;
		process->mem_fd_count++;
	}
	pthread_mutex_unlock(&process->peers_lock);
}
