/* CQs, SRQs and QPs in the daemon. The comments name the files. */
#pragma once

#include "daemon/adapter/object.h"
#include "ipc/cq.h"
#include "transport/transport.h"

/* Who pushes to CQs and takes atomic locks for a QP. It outlasts the QP while it is in a call. */
struct poster {
	uint32_t id;
	unsigned int references;
	struct qp *qp; /* NULL once that has gone */
	struct block *block;
	int memory; /* then, a handle that tells when its process has died; or -1 */

	uint32_t ops;	 /* the call that it was seen in */
	GPtrArray *held; /* blocks that the call may still write to */
	struct timer reaper;
	uint64_t patience;
};

struct void_slot {
	struct poster *poster;
	uint32_t ops;
	uint32_t index;
};

/* What the daemon has seen of a CQ that is armed and holds entries. */
struct arming {
	unsigned int ticks; /* for which the head has stood still; 0 if it is not being watched */
	uint32_t head;
	uint64_t cpu_time; /* the process's, at the first of those ticks */
};

struct cq {
	struct object object;
	uint32_t number;
	struct channel *channel;
	struct block *block;
	struct block *byte_ring; /* NULL until a sender needs it */
	struct cq_ring ring;
	bool timestamps;
	bool ignore_overrun;
	bool overrun;
	struct task fail_qps;

	uint32_t delivered;
	struct event_source notified;
	struct arming arming;

	/* While the daemon has the lock. */
	bool locked;
	uint32_t position;
	uint16_t cursor;

	/* landing.c's. */
	uint32_t tail_at_tick;
	bool consumer_waits;   /* for the reply to the request that is being served */
	struct shadow *shadow; /* while the consumer is overtaken */

	GArray *voids; /* of struct void_slot; NULL until there is one */
	struct timer reaper;
	uint64_t patience;
};

struct srq {
	struct object object;
	struct pd *pd;
	struct block *block;
	struct rq_ring ring;
	uint32_t max_wr;
	uint32_t limit;
	uint32_t posted; /* as far as --check has seen */
	struct cq *cq;	 /* of an XRC SRQ; otherwise that of its QPs, while it has any */
	bool many_cqs;	 /* its QPs differ in that, so no one CQ's lock guards it */
	uint32_t number; /* XRC */
	struct xrc_domain *domain;
};

struct xrc_domain {
	unsigned int references;
	int file; /* that names it among processes, or -1 */
	GQueue qps;
};

struct xrcd {
	struct object object;
	struct xrc_domain *domain;
};

struct xrc_handle {
	struct object object;
	struct qp *qp;
};

struct tally_seen {
	uint64_t psns;
	uint64_t messages;
	uint64_t bytes;
};

/* The shortcut from one QP to one destination. It stays paired when closed, for late tallies. */
struct gate {
	struct qp *from;
	struct qp *to;
	GList link; /* in to->incoming */
	struct gate_shared *shared;
	uint32_t generation;
	struct address address;
	struct tally_seen pushed;
	struct tally_seen pulled;
};

/* Why a memory access or a bind last failed. */
struct memory_failure {
	const char *why; /* if the key was good; else the verdict tells */
	enum key_verdict verdict;
	struct key_access access;
	struct key_grant grant;
};

/* The receive WQE that the engine holds. */
struct held_receive {
	struct recv_wqe wqe;
	uint32_t queue;
	uint32_t ordinal;
	uint16_t slot;
	uint32_t srqn;
};

struct qp {
	struct object object; /* all zero for an XRC receive QP */
	struct adapter *adapter;
	struct transport transport;
	struct pd *pd;
	struct cq *send_cq;
	struct cq *recv_cq;
	struct srq *srq; /* on an XRC receive QP, the one selected */
	struct xrc_domain *domain;
	GSList *xrc_handles;
	GSList *groups;
	bool block_loopback;

	struct block *block;
	struct qp_rings rings;
	struct poster *poster;

	uint8_t *wqes;	  /* private copies, laid out as the send queue is */
	uint32_t retired; /* these three count WQEs of that queue */
	uint32_t fetched;
	uint32_t visible;
	struct held_receive *receive;
	bool receive_came_late; /* its peer has already found none for the next message */
	struct qp_checks *checks;

	struct gate **gates; /* by route; the array and each gate are made on first need */
	GQueue incoming;

	GList ready;
	GList touched;
	struct timer timer;
	bool timeout_floor;

	int stage_error;
	struct held_back *held_back;	  /* --ordering weak; usually NULL */
	enum transport_cause error_cause; /* of the move to ERR or SQE */
	bool told_of_error;
	uint32_t first_send_psn; /* as the program set them */
	uint32_t first_receive_psn;
	struct memory_failure failure;
	char *loss; /* where its packets, or their answers, last died */
	uint64_t engine_messages;
	uint64_t shortcut_messages;
	uint64_t bytes;
	uint64_t retries;
};

static inline struct qp *qp_of(struct transport *transport)
{
	return container_of(transport, struct qp, transport);
}

static inline enum ibv_qp_state qp_state(const struct qp *qp)
{
	return qp->transport.attr.qp_state;
}

static inline uint32_t qp_number(const struct qp *qp)
{
	return qp->transport.qpn;
}

/* NULL in RESET. */
static inline struct subnet_port *qp_port(const struct qp *qp)
{
	return host_port(qp->adapter->host, qp->transport.attr.port_num);
}

/* The process whose memory the QP now reaches. NULL for an XRC receive QP with no SRQ selected. */
static inline struct adapter_client *qp_owner(const struct qp *qp)
{
	return qp->domain ? (qp->srq ? qp->srq->object.owner : NULL) : qp->object.owner;
}

static inline struct qp *qp_find(const struct adapter *adapter, uint32_t qpn)
{
	return adapter ? g_hash_table_lookup(adapter->qps, GUINT_TO_POINTER(qpn)) : NULL;
}

static inline struct cq *cq_at(const struct adapter_client *client, uint32_t handle)
{
	struct object *object = object_at(client, handle);

	return object && object->kind == OBJECT_CQ ? (struct cq *)object : NULL;
}

/* arming.c */

/* The process has listed a CQ in its page's `armed_cqs`. */
void arming_watch(struct adapter_client *client);

/* poster.c */

struct poster *poster_new(struct qp *qp);
/* The QP is going. */
void poster_orphan(struct poster *poster);
struct poster *poster_find(uint32_t id);
void poster_put(struct poster *poster);
/* Odd while it is inside a call. */
uint32_t poster_ops(const struct poster *poster);
bool poster_has_left(const struct poster *poster, uint32_t ops);
/* Keeps a block out of use until the poster has left that call. Takes NULL for `block`. */
void poster_keep(struct poster *poster, uint32_t ops, struct block *block);
/* Starts a timer that looks at stalled posters: soon at first, then less and less often. */
void reaper_start(struct timer *timer, uint64_t *patience, bool afresh);

/* cq_lock.c */

/* Takes the lock, from a poster if need be. Calls do not nest. */
void cq_lock(struct cq *cq);
/* Also sends the completion events that are due. */
void cq_unlock(struct cq *cq);
void cq_deliver(struct cq *cq);
/* Ends the push that this poster has under way, if it has one. */
void cq_settle(struct cq *cq, const struct poster *poster);
/* With the lock held: whether a poster that lost the slot may still write to it. */
bool cq_slot_is_void(const struct cq *cq, uint32_t position);
/* The ring is going: it and the byte ring are kept for whoever may still write to them. */
void cq_abandon_ring(struct cq *cq);

/* cq.c */

/* Fills in the cursor and the timestamp. The entry is lost if the CQ overruns. */
void cq_push(struct cq *cq, struct cqe cqe);
void cq_overrun(struct cq *cq, const char *why);
/* Gives the CQ a byte ring if it has none. False if there is no memory for one. */
bool cq_make_byte_ring(struct cq *cq);
/* The queue of the receive that an entry completes, or NULL if it names none. */
const struct rq_ring *cqe_receive_ring(const struct cq *cq, const struct cqe *cqe);

/* srq.c */

void srq_attach(struct srq *srq, struct qp *qp);
/* With the CQ's lock held, before the receive is marked as taken. */
void srq_check_limit(struct srq *srq, uint32_t ordinal);

/* qp.c */

/* Gives a zeroed QP its number and its engine. -ENOMEM at the host's limit. */
int qp_set_up(struct qp *qp, struct verb *verb, enum ibv_qp_type type);
void qp_dismantle(struct qp *qp);
void qp_raise(struct qp *qp, enum ibv_event_type event);
/* Calls `visit` for each QP of every host. It may not destroy any. */
void qps_foreach(void (*visit)(struct qp *qp));

/* qp_state.c */

/*
 * QP_FATAL if a cause is given, then ERR and the flush; engine_settle() must follow. Returns false
 * for a QP in RESET or ERR, which is left alone.
 */
bool qp_fail(struct qp *qp, const char *cause, const char *why);
/* Tells the program the engine's state, closing the gates if that forbids the shortcut. */
void qp_publish_state(struct qp *qp);

/* engine.c: the engine's callbacks, and its turns. */

struct transport_shared *engine_shared(void);
/* Gives the QP a turn soon. */
void engine_wake(struct qp *qp);
/* The engine has been called for the QP: engine_settle() must follow. */
void engine_touch(struct qp *qp);
/* Delivers the packets under way, and brings touched QPs' gates, timers and queues up to date. */
void engine_settle(void);
/* Gives the QPs that are ready their turns now, for one slice of time. */
void engine_catch_up(void);
/* No QP is waiting for its turn. */
bool engine_is_idle(void);
/* Has engine_settle() run soon. */
void engine_nudge(void);
void engine_forget(struct qp *qp);

/* work.c: the engine's access to the queues. */

/* Before the engine is called: counts what the shortcut carried, and sees what has been posted. */
void work_refresh(struct qp *qp);
/* For RESET: drops all that has been posted. */
void work_discard(struct qp *qp);
const struct send_wqe *work_send_wqe(struct transport *transport, uint32_t n);
void work_retire_send(struct transport *transport, enum ibv_wc_status status,
		      enum transport_cause cause);
int work_select_srq(struct transport *transport, uint32_t srqn);
int work_take_receive(struct transport *transport, uint32_t min_length,
		      const struct recv_wqe **wqe);
void work_complete_receive(struct transport *transport,
			   const struct receive_completion *completion);

/* gate.c */

/* Opens or closes a connected QP's gate, as things now stand. No packet may be under way. */
void gate_review(struct qp *qp);
/* Once this returns, no poster's byte or completion reaches the QP or leaves it. */
void gates_close(struct qp *qp);
void gates_close_incoming(struct qp *qp);
/* The same, and forgets its peers: for RESET and destruction. */
void gates_unpair(struct qp *qp);
void gates_free(struct qp *qp);
/* Adds the tallies of its gates, in both directions, to the engines and the port counters. */
void gates_harvest(struct qp *qp);
/* Sends the completion events that the QP's poster has rung for. */
void gates_deliver(struct qp *qp);

/* handle.c: the memory handles that posters use. */

/* Whether `poster` should be given one on the memory of `target`. */
bool handle_wanted(struct adapter_client *target, struct adapter_client *poster);
/* Whether the poster was given a handle that the daemon has since had to close. */
bool handle_withdrawn(const struct adapter_client *target, const struct adapter_client *poster);
/* Waits out a copy in progress, and fails the next. With a NULL `poster`, for every one. */
void handle_poison(struct adapter_client *target, struct adapter_client *poster);
void handles_close(struct adapter_client *client);

/* multicast.c */

/* The QPs of a host that are attached to a group, or NULL. */
const GPtrArray *multicast_members(const struct adapter *adapter, const struct gid *gid);
void multicast_detach_all(struct qp *qp);
bool gid_is_multicast(const struct gid *gid);
