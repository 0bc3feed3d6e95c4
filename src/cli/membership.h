/* Joining the selected fabric, which is started if need be, and leaving it. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "ipc/mark.h"
#include "ipc/message.h"

struct membership {
	int starter;	  /* holds a fabric that this process started, or -1 */
	int hold;	  /* holds the fabric while any process has it open */
	struct mark mark; /* for the run's program */
	pid_t tracer;	  /* see mark_admit_warden(); 0 if it has no number in this PID namespace */
	bool in_reach;	  /* of a warden */
	int job;	  /* the connection whose closing ends the job, or -1 */
	char guest_key[GUEST_KEY_SIZE]; /* empty unless the fabric is root's */
	char *host;			/* as the fabric spells it */
	bool own_network;
};

/* `host` may be NULL, for the first. With `keep`, the fabric stays until `weft down`. */
struct membership membership_join(const char *host, bool keep);

/* Closes the holds. If that ends the fabric, it has gone when this returns. */
void membership_leave(struct membership *membership);
