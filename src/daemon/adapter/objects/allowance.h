/*
 * An *allowance* is a number of address handles that a process may make without asking the daemon,
 * in one PD and from one port and source GID. The process takes one from a count of spare handles
 * in its page, and puts one back for each that it destroys.
 *
 * The daemon counts the whole allowance as made: against the device's limit, and as users of the
 * PD. Before it relies on either count, it withdraws what is spare. A process that writes nonsense
 * there can only shrink its own allowance.
 */
#pragma once

#include "daemon/adapter/objects/context.h"

struct allowance {
	struct pd *pd; /* NULL if the place is free */
	uint8_t port;
	uint32_t gids; /* the bit of the source GID's index, or 0 for handles with no GRH */
	uint32_t handles;
};

/*
 * Lets the PD's process make more handles like this one, whose address is good. Returns the index
 * of the count in its page, or NO_ALLOWANCE.
 */
uint32_t allowance_grant(struct pd *pd, const struct ibv_ah_attr *av);
/* Withdraws the spare handles of one process, or of all that use the adapter. */
void allowances_withdraw(struct process *process);
void allowances_withdraw_all(const struct adapter *adapter);
/* The entries of the port's GID table that such handles use, as a bit for each. */
uint32_t allowances_held_gids(const struct port *port);
/* The PD is being destroyed, with whatever handles it has. */
void allowances_end(struct object *pd);
