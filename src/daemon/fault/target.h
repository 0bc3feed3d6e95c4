/* What a fault is aimed at: a host, one of its devices, one of its ports, or a switch or its port.
 */
#pragma once

#include "daemon/model/fabric.h"

/* All NULL for a fault that has none. */
struct target {
	struct host *host;	  /* NULL on a switch */
	struct subnet_node *node; /* a device or a switch; NULL for all of the host's devices */
	struct subnet_port *port; /* NULL for all of the node's */
};

/* What a kind of fault can be aimed at, besides a whole host. */
enum aim {
	AIM_DEVICE = 1 << 0,
	AIM_PORT = 1 << 1,
	AIM_SWITCH = 1 << 2,
	AIM_SWITCH_PORT = 1 << 3,
	AIM_CABLED = 1 << 4, /* a port that is named must have a cable */
};

/*
 * `aims` is a set of enum aim. On a mistake, `error` names it, and `mended` is the nearest valid
 * word, to be freed, or NULL.
 */
bool target_parse(const struct fabric *fabric, struct target *target, const char *word,
		  unsigned int aims, GString *error, char **mended);
/* As a user would write it. To be freed. */
char *target_name(const struct target *target);

static inline bool target_equal(const struct target *a, const struct target *b)
{
	return a->host == b->host && a->node == b->node && a->port == b->port;
}

/* These take NULL, which stands for what is outside the fabric. */
bool target_has_port(const struct target *target, const struct subnet_port *port);
bool target_has_device(const struct target *target, const struct device *device);

/* Of struct subnet_port. The caller frees the array. */
GPtrArray *target_ports(const struct target *target);
