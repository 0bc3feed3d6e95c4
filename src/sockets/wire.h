/*
 * What two switches say to each other. The TCP connection, which stays open throughout, is called
 * the anchor.
 *
 *   client                                                          server
 *   listens on rdma_cm at its TCP port, connects, may write
 *                        <-- rdma_connect: dial --                  at its first I/O
 *                        -- rdma_accept: answer -->
 *                        <-- anchor: greeting --
 *                        -- SEND: proof -->
 *                        <-- SENDs: the streams -->
 *   either, if RDMA has no room or is slow: -- anchor: record, copy, record -->
 *   either, at close or to return to TCP:  -- anchor: record, then the stream as plain TCP -->
 *
 * That may also happen in the middle of the streams: see young.h. A client that listens from its
 * start says so by an odd port, as Linux gives even ones to sockets that connect unbound. That is
 * only a hint: it saves the server a dial that nobody would answer.
 *
 * Only a server that has been answered writes a byte of its own on the anchor. Neither side sends
 * data by RDMA before the other has shown that it also holds the far end of the anchor.
 *
 * A write returns only when its bytes are safe from the writer's death: either the peer's adapter
 * has acknowledged them, or the kernel has a copy of them on the anchor. RDMA still carries the
 * copied bytes, and the peer reads a copy only if the writer is no longer there to send them.
 */
#pragma once

#include <linux/types.h>
#include <stdint.h>

/* "weftsoc" and the version, which also stands for the sizes in stream.h. */
#define WIRE_MAGIC UINT64_C(0x77656674736f6303)

struct dial {
	__be64 magic;
	__be64 server_port;
	__be64 consumed;
	__be64 written; /* on TCP; the greeting comes next */
	__be64 requires_rdma;
};

/*
 * Rejects a dial when the client has written more on TCP than it can repeat by RDMA, or has yet to
 * read what the server wrote there.
 */
struct postponement {
	__be64 magic;
	__be64 tcp_bytes; /* the server dials again when it has read these */
};

struct answer {
	__be64 magic;
	uint64_t nonce;
};

struct greeting {
	uint64_t nonce;
	uint64_t secret;
};

struct proof {
	uint64_t secret;
	__be64 tcp_bytes; /* written on the anchor before the switch, which makes them a copy */
};

/* The immediate data of each SEND. An empty message needs no credit. */
#define MESSAGE_FIN (UINT32_C(1) << 31)
#define MESSAGE_PROOF (UINT32_C(1) << 30) /* the payload is a struct proof */
#define MESSAGE_CREDITS_SHIFT 24	  /* slots posted again since the last message */
#define MESSAGE_CREDITS_MASK UINT32_C(0x3f)
#define MESSAGE_ASKS_WIDE (UINT32_C(1) << 23)	 /* see stream.h */
#define MESSAGE_GRANTS_WIDE (UINT32_C(1) << 22)	 /* all receives from now on are wide */
#define MESSAGE_CONSUMED_MASK UINT32_C(0x3fffff) /* bytes read since the last message */

enum record_kind {
	RECORD_RETURN = 1, /* a receiver that is still on RDMA replies with one of its own */
	RECORD_CLOSE,	   /* nobody is left to read a reply */
	RECORD_RESET,
	RECORD_TIMED_OUT,
	/* The sender stays on RDMA after these. */
	RECORD_COPY,
	RECORD_COPY_END,
	RECORD_COPY_FIN, /* the same, and the stream ends there too */
};

/*
 * The sender's stream follows from `start`. A copy has no length, since nobody knows how much the
 * kernel will take: it runs until the secret, which no program knows, begins the next record.
 *
 * After the sender's last record the anchor is plain TCP. It repeats all that the sender does not
 * know to have been read, if the kernel has room for that, so that even a program without the
 * switch can go on from there.
 */
struct record {
	uint64_t secret;
	__be64 kind;
	__be64 start;
	__be64 end;	 /* what the program had written by then */
	__be64 consumed; /* of the other direction: the receiver resumes there */
};
