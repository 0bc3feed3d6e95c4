/* XRC domains, which the processes of a host share, and each process's hold on their QPs. */
#pragma once

#include "daemon/adapter/objects/context.h"

struct xrc_domain {
	unsigned int references;
	int file; /* that names it among processes, or -1 */
	GQueue qps;
};

struct xrcd {
	struct object object;
	struct xrc_domain *domain;
};

/* An XRC receive QP belongs to its domain, and lasts while any process has one of these. */
struct xrc_reference {
	struct object object;
	struct qp *qp;
};
