/*
 * What two switches say to each other. The TCP connection, which stays open throughout, is called
 * the anchor.
 *
 *   client                                                          server
 *   listens on rdma_cm at its TCP port, connects, may write
 *                        <-- rdma_connect: dial --                  at its first I/O
 *                        -- rdma_accept: answer -->
 *                        <-- anchor: greeting --
 *                        -- SEND: the greeting's secret -->
 *                        <-- SENDs: the streams -->
 *   either, at close or to return to TCP:  -- anchor: record, then the stream as plain TCP -->
 *
 * Only a server that has been answered writes a byte of its own on the anchor. Neither side sends
 * data by RDMA before the other has shown that it also holds the far end of the anchor.
 */
#pragma once

#include <linux/types.h>
#include <stdint.h>

/* "weftsoc" and the version, which also stands for the sizes in stream.h. */
#define WIRE_MAGIC UINT64_C(0x77656674736f6301)

struct dial {
	__be64 magic;
	__be64 server_port;
	__be64 consumed;
};

/* Rejects a dial when the client has written more on TCP than it can repeat by RDMA. */
struct postponement {
	__be64 magic;
	__be64 tcp_bytes; /* the server dials again when it has read these */
};

struct answer {
	__be64 magic;
	uint64_t nonce;
	__be64 tcp_bytes; /* written on the anchor; RDMA repeats those that are not consumed */
};

struct greeting {
	uint64_t nonce;
	uint64_t secret;
};

/* The immediate data of each SEND. An empty message needs no credit. */
#define MESSAGE_FIN (UINT32_C(1) << 31)
#define MESSAGE_PROOF (UINT32_C(1) << 30) /* the payload is the secret */
#define MESSAGE_CREDITS_SHIFT 24	  /* slots posted again since the last message */
#define MESSAGE_CREDITS_MASK UINT32_C(0x3f)
#define MESSAGE_CONSUMED_MASK UINT32_C(0xffffff) /* bytes read since the last message */

enum record_kind {
	RECORD_RETURN = 1, /* a receiver that is still on RDMA replies with one of its own */
	RECORD_CLOSE,	   /* nobody is left to read a reply */
	RECORD_RESET,
	RECORD_TIMED_OUT,
};

/*
 * Ends the sender's use of RDMA. Its stream follows from `start`, which repeats all that it does
 * not know to have been read: so any process that holds the anchor can go on from there, even
 * after the sender has exited. An anchor that ends without a record is a broken stream.
 */
struct record {
	uint64_t secret;
	__be64 kind;
	__be64 start;
	__be64 end;	 /* what the program had written by then */
	__be64 consumed; /* of the other direction: the receiver resumes there */
};
