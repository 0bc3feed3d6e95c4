/*
 * Runs the QPs' engines (src/transport): in turn, a burst each, with every packet delivered before
 * the next turn.
 */
#pragma once

#include "daemon/adapter/objects/qp.h"
#include "ipc/cores.h"

/* verbs/doorbell.c's: whether to spin for more requests. */
struct burst {
	struct process *poster; /* the last that rang, or NULL */
	uint64_t fetched;	/* the engines' count when the loop last had nothing to do */
	uint32_t skips;		/* how many spins to leave out before the next */
	uint32_t skipped;
	struct core_watch watch;
};

struct engines {
	struct adapters *adapters;
	struct link_listener listener;
	GQueue ready;	/* the QPs that wait for a turn */
	GQueue touched; /* those whose engines have been called since the last engines_drain() */
	GQueue paused;	/* those that let their receivers catch up */
	struct timer pause_end;
	struct task serving;
	struct qp *sender; /* of the packet that is being delivered, or NULL */
	uint64_t fetched;  /* how many send WQEs, in all */
	struct burst burst;
	GArray *completions; /* completion.c's: those that wait for the batch to land */
	struct transport_shared shared;
};

/* The receive WQE that the engine holds. */
struct held_receive {
	struct recv_wqe wqe;
	uint32_t queue; /* the id of its QP or SRQ */
	uint32_t ordinal;
	uint16_t slot;
	uint32_t srqn;
};

struct qp_engine {
	struct qp *qp;
	GList ready; /* in those queues of struct engines, with its data set while it is */
	GList touched;
	GList paused;
	struct timer timer;
	bool timeout_floor;	 /* its peer is not ready, and is waited for longer */
	uint32_t receivers_head; /* of its peer's CQ, when it last paused */

	/* work.c's. The counts are of the send queue's WQEs. */
	uint8_t *wqes; /* private copies, laid out as the send queue is */
	uint32_t retired;
	uint32_t fetched;
	uint32_t visible;
	struct held_receive *receive;
	bool receive_came_late; /* its peer has already found none for the next message */

	struct packet *waiting_ack; /* for bytes that memory/ holds back; usually NULL */
};

/* callbacks.c */

void engines_start(struct adapters *adapters);
void engines_stop(struct adapters *adapters);
/* Gives a QP, whose adapter and queues are set, its transport. */
void engine_add_qp(struct qp *qp, enum ibv_qp_type type, uint32_t qpn);
void engine_remove_qp(struct qp *qp);

/* turns.c */

void engines_init_turns(struct engines *engines);
void engine_init_turns(struct qp *qp);
void engine_forget_turns(struct qp *qp);
/* Gives the QP a turn soon. */
void engine_wake(struct qp *qp);
/* The QP's engine has been called, so engines_drain() must follow. */
void engine_touch(struct qp *qp);
/* Delivers the packets under way, and brings touched QPs' gates, timers and queues up to date. */
void engines_drain(struct adapters *adapters);
/* Has that done soon. */
void engines_drain_soon(struct adapters *adapters);
/* Gives the QPs that are ready their turns now, for one slice of time. */
void engines_catch_up(struct adapters *adapters);
