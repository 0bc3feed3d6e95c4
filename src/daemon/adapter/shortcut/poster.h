/*
 * The daemon never waits for a poster. When it takes something from one that is inside a call, it
 * keeps out of use whatever that call may still write to, and looks again from time to time.
 */
#pragma once

#include "daemon/adapter/shortcut/state.h"

/*
 * A QP as the holder of CQ locks and atomic locks, which name it by `id`. It outlasts the QP for as
 * long as the QP's process is inside a call.
 */
struct poster {
	struct posters *all;
	uint32_t id;
	unsigned int references;
	struct qp *qp; /* NULL once that has gone */
	struct block *block;
	int memory; /* once the QP has gone, a mem_fd that tells if its process has died; or -1 */

	uint32_t ops;	 /* the call that it was seen in */
	GPtrArray *held; /* blocks that the call may still write to */
	struct timer reaper;
	uint64_t reap_delay;
};

struct posters *posters_new(void);
/* Frees those that are still in a call, too. */
void posters_free(struct posters *all);

struct poster *poster_new(struct qp *qp);
/* The QP is going. */
void poster_orphan(struct poster *poster);
struct poster *poster_find(const struct posters *all, uint32_t id);
void poster_put(struct poster *poster);
/* Odd while it is inside a call. */
uint32_t poster_ops(const struct poster *poster);
/* Whether the call that poster_ops() showed as `ops` is over, or its process has died. */
bool poster_has_left(const struct poster *poster, uint32_t ops);
/* Keeps a block out of use until the poster has left that call. Takes NULL for `block`. */
void poster_keep(struct poster *poster, uint32_t ops, struct block *block);
/* Starts a timer that looks at stalled posters: soon at first, then less and less often. */
void reaper_start(struct timer *timer, uint64_t *delay, bool afresh);
