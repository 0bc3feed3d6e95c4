/* Memory regions and windows, and the history of their keys. */
#pragma once

#include "daemon/adapter/queues.h"

/* One slot of a host's key table. It outlasts its region, to explain a stale key. */
struct key_record {
	uint32_t key;
	struct region *region; /* NULL once that has gone */
	uint32_t client;
	uint64_t made_site;
	const char *ended; /* how the key last ended, such as "deregistered"; or NULL */
	uint32_t ended_key;
	uint64_t ended_made_site;
	uint64_t ended_site;
	uint64_t ended_time;
};

struct region {
	struct object object;
	struct pd *pd;
	struct key_record *record;
	struct key_grant grant;
	enum ibv_mw_type type; /* of a window */
	struct region *bound;  /* a window's region */

	/* Under --check: its pages have the mark, until this part is found to have lost it. */
	bool marked;
	uint64_t hole_start;
	uint64_t hole_end;
};

/* The slot that a key would have, or NULL if that has never been used. */
struct key_record *key_record_of(const struct adapter *adapter, uint32_t key);

enum ibv_wc_status region_local_operation(struct transport *transport, const struct send_wqe *wqe);
int region_invalidate(struct transport *transport, uint32_t rkey);
