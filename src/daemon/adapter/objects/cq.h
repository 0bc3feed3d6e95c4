/* A CQ. ipc/cq.h describes its ring. */
#pragma once

#include "daemon/adapter/objects/context.h"
#include "ipc/cq.h"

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
	struct task fail_qps; /* after an overrun */

	struct event_source notified; /* on the channel's socket */
	struct timer stall;	      /* runs while an unfinished ticket is watched */
	uint32_t watched_ticket;

	/* While the daemon has the ring's lock, these stand for its tail. */
	bool locked;
	uint32_t position;
	uint16_t cursor;

	struct cq_shortcut *shortcut;
};

/* Sends the completion events that are due, and sees to one that a poster has begun to send. */
void cq_deliver(struct cq *cq);
/* Sends events that the daemon has claimed. */
void cq_send_events(struct cq *cq, uint32_t count);
/* Moves the CQ to the ring in a block, and keeps its byte ring. */
void cq_set_ring(struct cq *cq, struct block *block, uint32_t capacity);
/* Gives the CQ a byte ring if it has none. False if there is no memory for one. */
bool cq_make_byte_ring(struct cq *cq);
/* The queue of the receive that an entry completes, or NULL if it names none. */
const struct rq_ring *cqe_receive_ring(const struct cq *cq, const struct cqe *cqe);
