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
	/* XRC only: the SRQ that the poster asked for, and that SRQ unless it has gone since. */
	uint32_t srqn;
	struct srq *xrc_srq;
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

/*
 * The process, the CQ and the SRQ that a gate with a `to` leads to. An XRC receive QP has none of
 * its own, so all are NULL once the gate's SRQ has gone.
 */
static inline struct process *gate_receiver(const struct gate *gate)
{
	return gate->xrc_srq ? gate->xrc_srq->object.owner : gate->to->object.owner;
}

static inline struct cq *gate_cq(const struct gate *gate)
{
	return gate->xrc_srq ? gate->xrc_srq->cq : gate->to->recv_cq;
}

static inline struct srq *gate_srq(const struct gate *gate)
{
	return gate->to->domain ? gate->xrc_srq : gate->to->srq;
}

/*
 * A process whose life keeps an XRC receive QP, so that a poster can tell when that may have gone:
 * the receiver, if it has the QP open. NULL if there is none that a poster can watch.
 */
struct process *xrc_keeper(const struct qp *qp, struct process *receiver);

/* For an index below the QP's shape.gates. NULL if there is no memory for its struct gate_table. */
struct gate *gate_at(struct qp *qp, uint32_t index);
/* A connected QP's first, or NULL if that has not been made. */
struct gate *gate_of(const struct qp *qp);

/* Opens or closes a connected QP's gates, as things now stand. No packet may be under way. */
void gate_review(struct qp *qp);
/* The same for one gate of an XRC QP, which is to lead to this SRQ from now on. */
void gate_review_xrc(struct gate *gate, uint32_t srqn);
/* The same for a UD QP's gate, which is to lead to this destination from now on. */
void gate_review_datagram(struct gate *gate, const struct ibv_ah_attr *av, uint32_t qpn);
/* Once this returns, no poster's byte or completion reaches the QP or leaves it. */
void gates_close(struct qp *qp);
/* The same for every QP. Each gate opens again at its poster's next request, if it may. */
void gates_close_all(struct adapters *adapters);
/* Close the gates that lead to a QP or a CQ, and leave deferred payloads where they are. */
void gates_close_incoming(struct qp *qp);
void gates_close_to_cq(struct cq *cq);
/* As gates_close(), for the gates that lead to an XRC SRQ that is going. */
void gates_forget_srq(struct srq *srq);
/* As gates_close(), and forgets the QP's peers: for RESET and destruction. */
void gates_unpair(struct qp *qp);
void gates_free(struct qp *qp);
/* Poisons each mem_fd that the QP's poster may be using. */
void gates_poison(struct qp *qp);
/* Accounts for what its gates have carried, in both directions; see tally.h. */
void gates_harvest(struct qp *qp);
/* Sends the completion events that the QP's poster has rung for. */
void gates_deliver(struct qp *qp);
