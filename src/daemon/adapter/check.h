/*
 * --check: misuse that hardware lets pass. A checked process has no shortcut, and tells the daemon
 * of each post. Every function here does nothing for any other process.
 */
#pragma once

#include "daemon/adapter/explain.h"
#include "daemon/adapter/region.h"

struct process_checks {
	struct adapter_client *client;
	GHashTable *reported; /* each kind of finding, once for each place in the code */
	GPtrArray *held;      /* QPs whose new requests wait */
	struct timer release;

	int64_t scan_credit;
	uint64_t scan_time;
};

/* check.c */

void check_begin(struct adapter_client *client);
void check_end(struct adapter_client *client);
/* False if this has been reported before. */
bool finding_begin(struct story *story, struct adapter_client *client, const char *cause,
		   uint64_t site, uint32_t qpn);
/* Before any verb, and before what the process has posted is given its turn. */
void check_verb(struct verb *verb);
void check_note_event(struct object *object, enum ibv_event_type event);
/* Before an object is taken down. */
void check_events_were_read(struct object *object);

/* check_queues.c */

int verb_posted(struct verb *verb);
/* The engine has copied a WQE; it has retired one with success. */
void check_fetched(struct qp *qp, const struct send_wqe *wqe, uint32_t index);
void check_retired(struct qp *qp, const struct send_wqe *wqe, uint32_t index);
void check_release(struct adapter_client *client);
void check_forget_qp(struct qp *qp);
void check_region_is_unused(struct region *region, uint64_t site);

/* check_mappings.c */

int verb_scan(struct verb *verb);
/* The engine is about to use this part of a process's memory by that key. */
void check_access(struct qp *qp, uint32_t key, uint64_t address, uint64_t length);
