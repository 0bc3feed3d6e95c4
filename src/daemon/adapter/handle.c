/*
 * The memory handles that posters use: one for each ordered pair of processes, opened by the
 * target. The daemon keeps the same open file, whose position it moves to revoke an access.
 */
#include <errno.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "daemon/adapter/handlers.h"
#include "daemon/adapter/queues.h"

struct handle {
	int fd;
	bool fetched;
};

static unsigned int handle_count;

static struct handle *find(const struct adapter_client *target, const struct adapter_client *poster)
{
	return g_hash_table_lookup(target->handles, poster);
}

/* Half the daemon's descriptors are kept for what cannot fall back on the engine. */
bool handle_wanted(struct adapter_client *target, struct adapter_client *poster)
{
	struct rlimit limit;

	return !find(target, poster) && !getrlimit(RLIMIT_NOFILE, &limit) &&
	       handle_count < limit.rlim_cur / 2;
}

static void poison(void *poster, void *value, void *context)
{
	const struct handle *handle = value;

	if (handle && handle->fetched)
		lseek(handle->fd, HANDLE_POISON, SEEK_SET);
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
	handle = g_new0(struct handle, 1);
	handle->fd = message_take_fd(verb->message, 0);
	handle_count++;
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
	if (!handle)
		return -ENOENT;
	handle->fetched = true;
	verb->fd = handle->fd;
	return 0;
}

static void close_handle(struct adapter_client *target, struct adapter_client *poster)
{
	struct handle *handle = find(target, poster);

	poison(poster, handle, NULL);
	close(handle->fd);
	g_free(handle);
	handle_count--;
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
