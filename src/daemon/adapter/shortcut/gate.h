/*
 * A gate lets one QP's poster reach one other QP. Only the daemon opens and closes it. The poster
 * reads its generation, which is odd while it is open, at each step that could do harm.
 */
#pragma once

#include "daemon/adapter/shortcut/state.h"

/* How much of a poster's tally has been accounted for. */
struct tally_seen {
	uint64_t psns;
	uint64_t messages;
	uint64_t bytes;
};

/* A closed gate keeps its `to`, since a poster that was inside a call may yet add to the tally. */
struct gate {
	struct qp *from;
	struct qp *to;
	GList link; /* in the `incoming` of `to` */
	struct gate_shared *shared;
	uint32_t generation;
	struct address address;
	struct tally_seen pushed;
	struct tally_seen pulled;
};

static inline bool gate_is_open(const struct gate *gate)
{
	return gate && (gate->generation & 1);
}

/* A connected QP has one gate, and a UD QP one for each destination that it keeps at hand. */
struct gate *gate_at(struct qp *qp, uint32_t index);
/* A connected QP's, or NULL if it has not been made. */
struct gate *gate_of(const struct qp *qp);

/* Opens or closes a connected QP's gate, as things now stand. No packet may be under way. */
void gate_review(struct qp *qp);
/* The same for a UD QP's gate, which is to lead to this destination from now on. */
void gate_review_datagram(struct gate *gate, const struct ibv_ah_attr *av, uint32_t qpn);
/* Once this returns, no poster's byte or completion reaches the QP or leaves it. */
void gates_close(struct qp *qp);
void gates_close_incoming(struct qp *qp);
/* The same for every QP. Each gate opens again at its poster's next request, if it may. */
void gates_close_all(struct adapters *adapters);
/* As gates_close(), and forgets the QP's peers: for RESET and destruction. */
void gates_unpair(struct qp *qp);
void gates_free(struct qp *qp);
/* Accounts for what its gates have carried, in both directions; see tally.h. */
void gates_harvest(struct qp *qp);
/* Sends the completion events that the QP's poster has rung for. */
void gates_deliver(struct qp *qp);
