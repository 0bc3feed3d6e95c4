#include "daemon/adapter/shortcut/poster.h"

#include <fcntl.h>
#include <unistd.h>

struct posters {
	GHashTable *by_id;
	uint32_t last_id;
};

void reaper_start(struct timer *timer, uint64_t *delay, bool afresh)
{
	*delay = afresh ? 100 * MICROSECOND : MIN(2 * *delay, SECOND);
	timer_start_after(timer, *delay);
}

static void let_go(struct poster *poster)
{
	timer_stop(&poster->reaper);
	g_clear_pointer(&poster->held, g_ptr_array_unref);
	poster_put(poster);
}

static void reap(struct timer *timer)
{
	struct poster *poster = container_of(timer, struct poster, reaper);

	if (poster_has_left(poster, poster->ops))
		let_go(poster);
	else
		reaper_start(timer, &poster->reap_delay, false);
}

struct poster *poster_new(struct qp *qp)
{
	struct posters *all = qp_adapters(qp)->posters;
	struct poster *poster = g_new0(struct poster, 1);

	do
		all->last_id = all->last_id % (POSTER_DAEMON - 1) + 1;
	while (poster_find(all, all->last_id));
	poster->all = all;
	poster->id = all->last_id;
	poster->references = 1;
	poster->qp = qp;
	poster->block = block_hold(qp->block);
	poster->memory = -1;
	timer_init(&poster->reaper, qp_adapters(qp)->loop, reap);
	g_hash_table_insert(all->by_id, GUINT_TO_POINTER(poster->id), poster);
	return poster;
}

struct poster *poster_find(const struct posters *all, uint32_t id)
{
	return g_hash_table_lookup(all->by_id, GUINT_TO_POINTER(id));
}

void poster_put(struct poster *poster)
{
	if (--poster->references)
		return;
	g_hash_table_remove(poster->all->by_id, GUINT_TO_POINTER(poster->id));
	block_put(poster->block);
	if (poster->memory >= 0)
		close(poster->memory);
	g_free(poster);
}

/*
 * The load pairs with the release in the library's leave(). Once it shows that a call has ended,
 * all that the call wrote is visible, and the memory can be reused.
 */
uint32_t poster_ops(const struct poster *poster)
{
	return ((struct qp_shared *)poster->block->memory)->ops;
}

bool poster_has_left(const struct poster *poster, uint32_t ops)
{
	if (!(ops & 1) || poster_ops(poster) != ops)
		return true;
	return !poster->qp && (poster->memory < 0 || memory_is_gone(poster->memory));
}

void poster_keep(struct poster *poster, uint32_t ops, struct block *block)
{
	if (poster_has_left(poster, ops))
		return;
	if (!poster->held) {
		poster->held = g_ptr_array_new_with_free_func((GDestroyNotify)block_put);
		poster->references++;
		reaper_start(&poster->reaper, &poster->reap_delay, true);
	} else if (poster->ops != ops) {
		g_ptr_array_set_size(poster->held, 0);
	}
	poster->ops = ops;
	if (block && !g_ptr_array_find(poster->held, block, NULL))
		g_ptr_array_add(poster->held, block_hold(block));
}

void poster_orphan(struct poster *poster)
{
	int memory = poster->qp->object.owner->client->memory;
	uint32_t ops = poster_ops(poster);

	if ((ops & 1) && !memory_is_gone(memory))
		poster->memory = fcntl(memory, F_DUPFD_CLOEXEC, 0);
	poster->qp = NULL;
	/* It may yet take its own CQ's lock, and must then be found by its id. */
	poster_keep(poster, ops, NULL);
	if (poster->held && poster_has_left(poster, poster->ops))
		let_go(poster);
	poster_put(poster);
}

struct posters *posters_new(void)
{
	struct posters *all = g_new0(struct posters, 1);

	all->by_id = g_hash_table_new(NULL, NULL);
	return all;
}

void posters_free(struct posters *all)
{
	g_list_free_full(g_hash_table_get_values(all->by_id), (GDestroyNotify)let_go);
	g_hash_table_unref(all->by_id);
	g_free(all);
}
