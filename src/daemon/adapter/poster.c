/*
 * The daemon never waits for a poster. When it takes something from one that is inside a call, it
 * keeps out of use whatever that call may still write to, and looks again from time to time.
 */
#include <fcntl.h>
#include <unistd.h>

#include "daemon/adapter/queues.h"

static GHashTable *posters;

void reaper_start(struct timer *timer, uint64_t *patience, bool afresh)
{
	*patience = afresh ? 100 * MICROSECOND : MIN(2 * *patience, SECOND);
	timer_start(timer, clock_now() + *patience);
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
		reaper_start(timer, &poster->patience, false);
}

struct poster *poster_new(struct qp *qp)
{
	static uint32_t last_id;
	struct poster *poster = g_new0(struct poster, 1);

	if (!posters)
		posters = g_hash_table_new(NULL, NULL);
	do
		last_id = last_id % (POSTER_DAEMON - 1) + 1;
	while (poster_find(last_id));
	poster->id = last_id;
	poster->references = 1;
	poster->qp = qp;
	poster->block = block_hold(qp->block);
	poster->memory = -1;
	poster->reaper.fire = reap;
	g_hash_table_insert(posters, GUINT_TO_POINTER(poster->id), poster);
	return poster;
}

struct poster *poster_find(uint32_t id)
{
	return posters ? g_hash_table_lookup(posters, GUINT_TO_POINTER(id)) : NULL;
}

void poster_put(struct poster *poster)
{
	if (--poster->references)
		return;
	g_hash_table_remove(posters, GUINT_TO_POINTER(poster->id));
	block_put(poster->block);
	if (poster->memory >= 0)
		close(poster->memory);
	g_free(poster);
}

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
		reaper_start(&poster->reaper, &poster->patience, true);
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
