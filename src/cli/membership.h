/* Joining the selected fabric, which is started if need be, and leaving it. */
#pragma once

#include <stdbool.h>

struct membership {
	int starter; /* holds a fabric that this process started, or -1 */
	int hold;    /* holds the fabric while any process has it open */
	char *host;  /* as the fabric spells it */
	bool own_network;
};

/* `host` may be NULL, for the first. With `keep`, the fabric stays until `weft down`. */
struct membership membership_join(const char *host, bool keep);

/* Closes the holds. If that ends the fabric, it has gone when this returns. */
void membership_leave(struct membership *membership);
