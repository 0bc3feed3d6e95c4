/*
 * --check: misuse that hardware lets pass. A checked process has no shortcut, and tells the daemon
 * of each post. The hooks do nothing for any other process.
 */
#pragma once

#include "daemon/adapter/objects/region.h"
#include "daemon/diagnose/story.h"

struct process_checks {
	struct process *process;
	GPtrArray *held; /* QPs whose new requests wait */
	struct timer release;

	int64_t scan_credit;
	uint64_t scan_time;
};

/* NULL unless the process is checked. Takes NULL. */
static inline struct process_checks *checks_of_process(const struct process *process)
{
	return process && process->notes ? process->notes->checks : NULL;
}

/* check.c: beginning and ending, channels across a fork, and fatal events that nobody read. */

extern const struct trace_hooks check_hooks;
/* Makes the last findings on processes that have ended, ahead of their clean-up. */
void check_ended_processes(const struct fabric *fabric);

/* finding.c. Begins the story of a finding; false if it has been reported before. */
bool finding_begin(struct story *story, const struct client *client, const char *cause,
		   uint64_t site, uint32_t qpn);

/* check_queues.c: what is posted. */

extern const struct trace_hooks check_queues_hooks;
/* Lets the engine have the requests that were being held. */
void check_release(struct process *process);
void check_region_is_unused(struct region *region, uint64_t site);
/* The program sleeps with no poll since it armed the CQ at `site`. */
void check_unpolled(struct cq *cq, uint64_t site);

/* check_mappings.c: regions whose memory has been unmapped. */

extern const struct trace_hooks check_mappings_hooks;
