/*
 * What the daemon keeps in order to give posters the shortcut, and to take it away again. A poster
 * is a QP's own process while it performs a request inside ibv_post_send().
 */
#pragma once

#include "daemon/adapter/objects/cq.h"
#include "daemon/adapter/objects/qp.h"

struct process_shortcut {
	struct process *process;
	bool missed_mem_fd; /* it has asked for one that had not been given */
	struct timer arming_tick;
	uint64_t ticks_since_firing;

	uint32_t deferral; /* the true value, since programs can overwrite the page's copy */
	struct timer landing_tick;
	unsigned int quiet_ticks;
};

struct qp_shortcut {
	struct poster *poster; /* NULL for an XRC receive QP */
	GPtrArray *gates;      /* by index; the array and each gate are made on first need */
	GQueue incoming;       /* the gates that lead here */

	struct block *gate_table; /* of a UD or XRC QP, from its first gate on */
	/* How long that table's log was when tallies were last harvested, and events last sent. */
	uint32_t harvested;
	uint32_t delivered;
};

/* What the daemon has seen of a CQ that is armed and holds entries. */
struct arming {
	unsigned int ticks; /* for which the head has stood still; 0 if it is not being watched */
	uint32_t head;
	uint64_t cpu_time;    /* the process's, at the first of those ticks or the last chance */
	unsigned int chances; /* those in which it could have polled */
};

struct cq_shortcut {
	struct cq *cq;
	struct arming arming;

	/* cq_lock.c's. */
	GArray *voids; /* of struct void_slot; NULL until there is one */
	struct timer reaper;
	uint64_t reap_delay;

	/* landing.c's. */
	uint32_t tail_at_tick;
	unsigned int copier_ticks; /* in a row, at which entries waited for a copy to end */
	bool consumer_waits;	   /* for the reply to the request that is being served */
	struct shadow *shadow;	   /* while the consumer is overtaken */
};
