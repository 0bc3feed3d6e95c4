/*
 * The destinations of a UD or XRC QP, by the names that its requests give them. The table grows
 * with them, up to one for each of the QP's gates. All of this is used with the send lock held.
 */
#pragma once

#include "preload/datapath/destination.h"
#include "preload/objects/ah.h"

struct destination_table {
	struct gate_table *gates; /* NULL until the daemon has made it */
	uint32_t count;
	uint32_t room;		      /* of both arrays: a power of two */
	struct destination **all;     /* by index */
	struct destination **buckets; /* lists, by the hash of the name */
	uint32_t hand;		      /* where the search for one to replace goes on */
};

/* The address in the name of an XRC destination. */
extern const struct ibv_ah_attr no_address;

/* NULL if the table has none of that name. */
struct destination *destination_table_find(const struct destination_table *table, uint32_t number,
					   const struct ibv_ah_attr *av);
/*
 * Gives a name that the table lacks to a new destination, or to an old one, which still has what it
 * knew of its former peer. NULL if there is no memory.
 */
COLD struct destination *destination_table_add(struct destination_table *table, uint32_t number,
					       const struct ibv_ah_attr *av);
/* Frees the destinations too. They hold no references. */
void destination_table_free(struct destination_table *table);

/* Makes a destination of the QP's table the recent one. */
ALWAYS_INLINE void destination_turn_to(struct qp *qp, struct destination *destination)
{
	if (destination == qp->recent)
		return;
	gate_table_log(qp->destinations->gates, destination->index);
	qp->recent = destination;
}

/*
 * For a QP that has a table and a recent destination: makes the one that a request names the recent
 * one. False if that is not in the table yet. It may not be usable.
 */
ALWAYS_INLINE bool destination_select(struct qp *qp, const struct ibv_send_wr *wr)
{
	uint32_t number = wr->qp_type.xrc.remote_srqn;
	const struct ibv_ah_attr *av = &no_address;
	struct destination *destination;

	if (qp->ibv.qp_type == IBV_QPT_UD) {
		if (!wr->wr.ud.ah)
			return false;
		number = wr->wr.ud.remote_qpn;
		av = &((const struct ah *)wr->wr.ud.ah)->attr;
	}
	if (destination_is_named(qp->recent, number, av))
		return true;
	destination = destination_table_find(qp->destinations, number, av);
	if (destination)
		destination_turn_to(qp, destination);
	return destination;
}
