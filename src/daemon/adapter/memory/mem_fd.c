#include "daemon/adapter/memory/mem_fd.h"

#include <unistd.h>

#include "daemon/adapter/memory/permits.h"
#include "daemon/adapter/memory/private.h"

struct mem_fd {
	int fd;	      /* -1 once it has been withdrawn */
	bool fetched; /* by the poster */
	struct process *target;
	struct process *poster;
	GList link;
};

static struct mem_fd *find(const struct process *target, const struct process *poster)
{
	return g_hash_table_lookup(target->memory->mem_fds, poster);
}

bool mem_fd_wanted(struct process *target, struct process *poster)
{
	return !target->client->guest && !poster->client->guest && !find(target, poster) &&
	       descriptors_plentiful();
}

bool mem_fd_is_withdrawn(const struct process *target, const struct process *poster)
{
	const struct mem_fd *mem_fd = find(target, poster);

	return mem_fd && mem_fd->fd < 0;
}

static void poison(void *poster, void *value, void *context)
{
	const struct mem_fd *mem_fd = value;

	if (!mem_fd || !mem_fd->fetched || mem_fd->fd < 0)
		return;
	lseek(mem_fd->fd, MEM_FD_POISON, SEEK_SET);
	permits_void(mem_fd->target, mem_fd->poster);
}

static void tell_of_stale_alias(void *poster, void *mem_fd, void *context)
{
	if (((struct mem_fd *)mem_fd)->fetched)
		((struct process *)poster)->page->has_stale_aliases = true;
}

void mem_fds_tell_of_stale_alias(struct process *target)
{
	g_hash_table_foreach(target->memory->mem_fds, tell_of_stale_alias, NULL);
}

void mem_fd_poison(struct process *target, struct process *poster)
{
	if (poster)
		poison(poster, find(target, poster), NULL);
	else
		g_hash_table_foreach(target->memory->mem_fds, poison, NULL);
}

void mem_fd_add(struct process *target, struct process *poster, int fd)
{
	struct mem_fd *mem_fd = g_new(struct mem_fd, 1);

	*mem_fd = (struct mem_fd){
		.fd = fd, .target = target, .poster = poster, .link.data = mem_fd
	};
	g_queue_push_head_link(&mem_fd->target->adapters->memory->open_mem_fds, &mem_fd->link);
	g_hash_table_insert(target->memory->mem_fds, poster, mem_fd);
	g_hash_table_add(poster->memory->reachable, target);
}

int mem_fd_fetch(struct process *target, struct process *poster)
{
	struct mem_fd *mem_fd = find(target, poster);

	if (!mem_fd || mem_fd->fd < 0)
		return -1;
	mem_fd->fetched = true;
	g_queue_unlink(&mem_fd->target->adapters->memory->open_mem_fds, &mem_fd->link);
	g_queue_push_tail_link(&mem_fd->target->adapters->memory->open_mem_fds, &mem_fd->link);
	return mem_fd->fd;
}

static void close_descriptor(struct mem_fd *mem_fd)
{
	if (mem_fd->fd < 0)
		return;
	poison(mem_fd->poster, mem_fd, NULL);
	close(mem_fd->fd);
	mem_fd->fd = -1;
	g_queue_unlink(&mem_fd->target->adapters->memory->open_mem_fds, &mem_fd->link);
}

static void forget(struct process *target, struct process *poster)
{
	struct mem_fd *mem_fd = find(target, poster);

	close_descriptor(mem_fd);
	g_free(mem_fd);
	g_hash_table_remove(target->memory->mem_fds, poster);
	g_hash_table_remove(poster->memory->reachable, target);
}

void mem_fds_close(struct process *process)
{
	GList *others = g_hash_table_get_keys(process->memory->mem_fds);

	for (GList *link = others; link; link = link->next)
		forget(process, link->data);
	g_list_free(others);
	others = g_hash_table_get_keys(process->memory->reachable);
	for (GList *link = others; link; link = link->next)
		forget(link->data, process);
	g_list_free(others);
}

bool mem_fd_withdraw_one(struct adapters *adapters, void (*stop_posters)(struct adapters *adapters))
{
	struct mem_fd *mem_fd = g_queue_peek_head(&adapters->memory->open_mem_fds);

	if (!mem_fd)
		return false;
	if (mem_fd->fetched) {
		stop_posters(adapters);
		close_descriptor(mem_fd);
	} else {
		forget(mem_fd->target, mem_fd->poster);
	}
	return true;
}
