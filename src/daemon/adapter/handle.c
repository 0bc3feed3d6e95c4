/*
 * The memory handles that posters use: one for each ordered pair of processes, opened by the
 * target. The daemon keeps the same open file, whose position it moves to revoke an access.
 * A poster that has no handle leaves the work to the engine, so handles give way to programs when
 * descriptors are short.
 */
#include <errno.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "daemon/adapter/handlers.h"
#include "daemon/adapter/queues.h"
#include "daemon/descriptors.h"
#include "daemon/module.h"

struct handle {
	int fd;	      /* -1 once it has been withdrawn */
	bool fetched; /* by the poster */
	struct adapter_client *target;
	struct adapter_client *poster;
	GList link;
};

/* In the order in which they give way: first those that no poster has fetched, then the oldest. */
static GQueue open_handles;

static struct handle *find(const struct adapter_client *target, const struct adapter_client *poster)
{
	return g_hash_table_lookup(target->handles, poster);
}

bool handle_wanted(struct adapter_client *target, struct adapter_client *poster)
{
	return !find(target, poster) && descriptors_plentiful();
}

bool handle_withdrawn(const struct adapter_client *target, const struct adapter_client *poster)
{
	const struct handle *handle = find(target, poster);

	return handle && handle->fd < 0;
}

static void poison(void *poster, void *value, void *context)
{
	const struct handle *handle = value;

	if (handle && handle->fetched && handle->fd >= 0)
		lseek(handle->fd, MEM_FD_POISON, SEEK_SET);
}

void handle_poison(struct adapter_client *target, struct adapter_client *poster)
{
	if (poster)
		poison(poster, find(target, poster), NULL);
	else
		g_hash_table_foreach(target->handles, poison, NULL);
}

int verb_give_handle(struct verb *verb)
{
	struct adapter_client *poster = client_by_id(verb->request.peer);
	struct handle *handle;
	struct statfs system;

	/* A seek in any other kind of file might block. */
	if (verb->message->fd_count != 1 || fstatfs(verb->message->fds[0], &system) ||
	    system.f_type != PROC_SUPER_MAGIC)
		return -EBADF;
	if (!poster || !handle_wanted(verb->owner, poster))
		return 0;
	handle = g_new(struct handle, 1);
	*handle = (struct handle){ .fd = message_take_fd(verb->message, 0),
				   .target = verb->owner,
				   .poster = poster,
				   .link.data = handle };
	g_queue_push_head_link(&open_handles, &handle->link);
	g_hash_table_insert(verb->owner->handles, poster, handle);
	g_hash_table_add(poster->reaches, verb->owner);
	/* A poster that has asked in vain asks again only when its gate changes. */
	if (poster->missed_handle)
		adapter_close_gates();
	poster->missed_handle = false;
	return 0;
}

int verb_get_handle(struct verb *verb)
{
	struct adapter_client *target = client_by_id(verb->request.peer);
	struct handle *handle = target ? find(target, verb->owner) : NULL;

	verb->owner->missed_handle |= !handle;
	if (!handle || handle->fd < 0)
		return -ENOENT;
	handle->fetched = true;
	g_queue_unlink(&open_handles, &handle->link);
	g_queue_push_tail_link(&open_handles, &handle->link);
	verb->fd = handle->fd;
	return 0;
}

static void close_descriptor(struct handle *handle)
{
	if (handle->fd < 0)
		return;
	poison(handle->poster, handle, NULL);
	close(handle->fd);
	handle->fd = -1;
	g_queue_unlink(&open_handles, &handle->link);
}

static void close_handle(struct adapter_client *target, struct adapter_client *poster)
{
	struct handle *handle = find(target, poster);

	close_descriptor(handle);
	g_free(handle);
	g_hash_table_remove(target->handles, poster);
	g_hash_table_remove(poster->reaches, target);
}

void handles_close(struct adapter_client *client)
{
	GList *others = g_hash_table_get_keys(client->handles);

	for (GList *link = others; link; link = link->next)
		close_handle(client, link->data);
	g_list_free(others);
	others = g_hash_table_get_keys(client->reaches);
	for (GList *link = others; link; link = link->next)
		close_handle(link->data, client);
	g_list_free(others);
}

/*
 * Only the daemon's copy can revoke an access, so a poster must not use its own after that has been
 * closed. Closing the gates stops it on the routes that it has, and each later route to the target
 * tells it that the handle is withdrawn.
 */
static bool release_descriptor(void)
{
	struct handle *handle = g_queue_peek_head(&open_handles);

	if (!handle)
		return false;
	if (handle->fetched) {
		adapter_close_gates();
		close_descriptor(handle);
	} else {
		close_handle(handle->target, handle->poster);
	}
	return true;
}

MODULE(handles, .order = ORDER_ADAPTER, .release_descriptor = release_descriptor);
