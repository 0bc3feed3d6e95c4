/* What the fabric used to be like: its ports' addresses, and the QPs that have lately gone. */
#pragma once

#include "daemon/diagnose/story.h"

struct port_tables {
	uint16_t lid;
	uint16_t sm_lid;
	struct gid gids[SUBNET_GIDS];
	uint16_t pkeys[SUBNET_PKEYS];
};

struct port_history {
	/* Brought up to date only after the adapter has raised its events for a change. */
	struct port_tables seen;
	/* The LID, and each GID, that it had before the present one. Zero where there was none. */
	struct port_tables former;
};

struct ended_qp {
	const struct device *device;
	uint32_t qpn;
	char *owner;   /* "server (pid 12)" */
	bool by_call;  /* else it went with its process */
	json_t *place; /* of the call; may be NULL */
	uint64_t time;
};

void history_start(struct fabric *fabric);
void history_stop(struct fabric *fabric);
void history_port_changed(struct port *port, unsigned int changes);
void history_qp_freed(struct qp *qp);

const struct port_history *history_of_port(const struct port *port);
/* NULL unless it is among the last to have ended. */
const struct ended_qp *history_of_qp(const struct device *device, uint32_t qpn);
