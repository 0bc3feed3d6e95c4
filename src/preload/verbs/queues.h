/* CQs, QPs and SRQs. */
#pragma once

#include "ipc/cq_push.h"
#include "preload/verbs/context.h"

struct channel {
	struct ibv_comp_channel ibv;
	struct object object;
	struct event_socket socket;
};

struct completion {
	struct ibv_wc wc;
	uint64_t timestamp;
};

struct cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct object object;
	bool timestamps;

	pthread_mutex_t lock; /* the consumer's */
	struct cq_ring ring;
	uint32_t position;
	uint16_t cursor;
	bool armed_over_entries; /* and since then neither emptied nor waited for */
	bool sleeps_on_entries;	 /* the last time that happened, the program waited for an event */

	pthread_mutex_t batch_lock; /* held from ibv_start_poll() to ibv_end_poll() */
	struct completion current;

	unsigned int users; /* under the process's lock */
	LIST_ENTRY(cq) link;
};

struct receive_queue {
	struct rq_ring ring;
	pthread_mutex_t lock;
	uint32_t posted;
	uint32_t depth; /* the slots in use: an SRQ has more, to grow into */
	uint32_t next_slot;
	_Atomic uint8_t *busy; /* by slot, from its post until its completion is polled */
};

/* What a completion's object id leads to: a QP's queues, or an SRQ. */
struct queues {
	struct object object;
	uint32_t pd;
	struct keys keys; /* the PD's */
	struct receive_queue rq;
	struct cq *recv_cq; /* NULL for an SRQ, which may complete into several */
	/* Send requests up to the last whose completion was polled. Only those free their slots. */
	_Atomic uint32_t retired;
};

struct srq {
	struct ibv_srq ibv;
	struct queues queues;
	uint32_t number;
	struct cq *xrc_cq;
	LIST_ENTRY(srq) link;
};

struct qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	struct queues queues;
	struct qp_rings rings; /* all zero for an XRC receive QP, which the daemon alone drives */
	uint32_t poster;
	bool signal_all;
	bool send_ops; /* it has the extended interface */

	pthread_mutex_t send_lock; /* guards the rest */
	uint32_t posted;
	uint32_t produced;
	uint32_t flushed; /* of `produced`, with the daemon gone */
	uint32_t ops;
	_Atomic uint32_t qkey;
	uint64_t backoff_until;
	uint32_t merged;  /* requests to come whose bytes shortcut_merge() has placed */
	uint32_t hurried; /* posts left that do not wait for the send queue to drain */
	struct cq_producer completions;
	struct destination *destinations;
	struct destination *recent;
	struct batch {
		uint8_t *wqes;
		uint32_t count;
		int error;
	} batch;

	LIST_ENTRY(qp) link;
};

struct ah {
	struct ibv_ah ibv;
	struct object object;
	struct ibv_ah_attr attr; /* with no stray bytes, so that two can be compared */
};

static inline struct channel *channel_of(struct ibv_comp_channel *channel)
{
	return container_of(channel, struct channel, ibv);
}

static inline struct cq *cq_of(struct ibv_cq *cq)
{
	return (struct cq *)cq;
}

static inline struct srq *srq_of(struct ibv_srq *srq)
{
	return (struct srq *)srq;
}

static inline struct qp *qp_of(struct ibv_qp *qp)
{
	return (struct qp *)qp;
}

/* cq.c */

/* The program has read an event of the CQ. */
void cq_note_event(struct cq *cq);

/* channel.c */

struct process *channel_ready(struct channel *channel);
/* With the daemon gone: sends the event itself, if the CQ is armed and has something to poll. */
COLD void channel_wake_orphan(struct cq *cq);

/* poll.c. All but the first are called with the CQ's lock held. */

/* Returns how many it took, or a negative errno. `timestamp` is for the last of them. */
int cq_poll(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp, uintptr_t site);
/* As cq_poll(), from the ring alone. */
int cq_take(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp);
/* Tells the producers how far the consumer has come. */
void cq_publish(struct cq *cq);
/* The receive that an entry completes, or NULL if that is not outstanding. */
struct receive_queue *cqe_receive_queue(const struct cq *cq, const struct cqe *cqe);

/* deferred.c. With the CQ's lock held. */

/* Has the daemon finish the push that is under way, and land every payload. 0 or an errno. */
COLD int cq_sync_with_daemon(struct cq *cq);
/* Lands the deferred payload of the entry at a position, unless the daemon has. */
void cq_land(struct cq *cq, uint32_t position, const struct receive_queue *rq);
/* Once this returns, all that was pushed has landed, safely if its buffer has been unmapped. */
void cq_await_landing(struct cq *cq);

/* poll_extended.c */

void cq_set_extended_ops(struct cq *cq);

/* sweep.c */

/* cq_await_landing(), with the lock taken for it. */
void cq_land_all(struct cq *cq);
/* With the lock held: removes the entries of a QP, or if `qpn` is 0 those of an SRQ. */
void cq_purge(struct cq *cq, uint32_t qpn, uint32_t srq);
/* After a key has been revoked: no receive that names it gets a byte once this returns. */
void revoke_receives(struct process *process, const struct keys *keys, uint32_t key);

/* orphan.c: with the daemon gone, the library flushes by itself. */

COLD int orphan_poll(struct cq *cq, int count, struct ibv_wc *wc, uint64_t *timestamp);
/* With the process's lock held. */
bool orphan_has_work(struct cq *cq);

/* qp_state.c */

struct ibv_qp_cap qp_capabilities(const struct qp *qp);
/* With the process's lock held: stops every post to the QP and every poll of its CQs. */
void qp_lock_all(struct qp *qp);
void qp_unlock_all(struct qp *qp);
/* With those locks held, once the daemon has let go: forgets its requests and completions. */
void qp_purge(struct qp *qp);

/* receive.c */

int receive_queue_init(struct receive_queue *rq, struct rq_ring ring, uint32_t depth);
void receive_queue_free(struct receive_queue *rq);

/* With the process's lock held: makes completions find the queues, or no longer. */
static inline void queues_list(struct queues *queues, bool listed)
{
	struct queues *_Atomic *entry = &queues->object.process->queues[queues->object.id];

	if (listed || *entry == queues)
		*entry = listed ? queues : NULL;
}
