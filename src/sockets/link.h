/*
 * The RC queue pair of a connection, and the credits that keep its receive queue from running dry.
 */
#pragma once

#include "sockets/connection.h"
#include "sockets/device.h"

enum {
	SEND_DEPTH = 24,
	LINK_COMPLETIONS = SEND_DEPTH + SLOTS,
};

/* How long an async event gets to explain a flushed request or a CQ that cannot be polled. */
#define EXPLANATION_GRACE (100 * MILLISECONDS)

struct link {
	/* A work request's id is this address plus its slot, hence the alignment. */
	_Alignas(128) struct connection *connection;
	struct queue *queue;
	struct ibv_qp *qp;
	struct ibv_mr *ring_mr;
	struct ibv_mr *slots_mr;
	struct ibv_mr *wide_ring_mr;
	struct ibv_mr *wide_slots_mr;
	unsigned max_inline;
	bool watched;
	bool broken;

	bool owes_proof;
	bool awaits_proof;
	bool sent_fin;
	unsigned credits;
	uint64_t requests;    /* posted on the send queue */
	uint64_t completions; /* of those */
	unsigned owed_credits;
	uint64_t reported; /* how much the peer knows that our program has read */
	bool backlogged;

	unsigned full_messages;	  /* sent, until there are enough to ask for wide slots */
	unsigned narrow_receives; /* that are posted */
	uint32_t owed_flags;	  /* for the next message */
};

/* How many links have work that only a completion can move on. */
extern unsigned backlogged_links;

void links_after_fork(void);

/* These need the stream's lock. */

/* Gives the connection a link for its id. On failure there may be one for the sweep to destroy. */
int link_create(struct connection *connection);
/* Moves the QP to RTS, and has the peer's host watched. */
int link_connect(struct link *link);
/* Makes it the server's end. The inbox must say where RDMA begins. */
void link_await_proof(struct link *link);
uint32_t link_qp_number(const struct link *link);
/* Posts all that there is credit for. */
void link_transmit(struct link *link);
/* How many more bytes could be posted at once. */
size_t link_room(const struct link *link);
/* Whether more is unread than the peer could have read without saying so. */
bool link_has_left_unread(const struct link *link);
/* Posts a request that the peer's adapter acknowledges alone, to show that the path works. */
void link_probe(struct link *link);
/* The program has emptied these slots. */
void link_recycle(struct link *link, slot_set slots);
/* Whether the peer's adapter has yet to acknowledge something. */
bool link_is_busy(const struct link *link);

/* These take it. */

void links_complete(const struct ibv_wc *completions, int count);
/* Fails the connection, if it is still on this link; with a grace, as connection_suspect() does. */
void link_break(struct link *link, int error, uint64_t grace);
void link_destroy(struct link *link);
