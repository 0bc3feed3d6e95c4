/* The two halves of a QP. Private to transport/; here so that an owner can embed them. */
#pragma once

#include "ipc/wqe.h"
#include "proto/packet.h"
#include "transport/cause.h"

/*
 * A position is a PSN that does not wrap; its low 24 bits travel. The requester keeps nothing for
 * each WQE, since their lengths give their positions: head <= acked <= next <= unsent.
 */
struct requester {
	uint64_t head;	 /* where the oldest WQE starts */
	uint64_t acked;	 /* the first position not acknowledged, or for a READ not answered */
	uint64_t next;	 /* the position to send next */
	uint64_t unsent; /* the first that has never been sent */

	uint32_t cursor;       /* the WQE that holds `next` */
	uint64_t cursor_start; /* and where it starts */
	uint8_t reads;	       /* requests between `acked` and `next` */
	uint8_t atomics;

	uint64_t timeout_start; /* the ACK timeout runs while acked < next */
	uint64_t paused_until;	/* 0 if not paused */
	uint8_t timeout_floor;
	uint8_t retries; /* spent since the last progress */
	uint8_t rnr_retries;
	uint8_t rnr_timer; /* of the last RNR NAK */
	bool retrying;
	bool gap_handled; /* further signs of the same loss are to be ignored */

	/* Early retransmission, which spends no retry and leaves the ACK timeout running. */
	bool probing_allowed;
	bool probed;	      /* the last rewind was such a one */
	uint8_t probes;	      /* since the last progress */
	uint64_t probe_start; /* of the present wait */
	uint64_t usual_wait;  /* for an answer: a moving average */

	uint32_t window;
	uint32_t window_limit;
	bool long_path;
	uint32_t read_part; /* the most responses that one READ request asks for */

	bool ready;    /* there may be something to send */
	bool stalled;  /* a WQE waits for an acknowledgement */
	bool lingered; /* weak ordering: the work in the queue has had its delay */
};

/* A READ or an atomic that the responder remembers, in order to answer it, and to do so again. */
struct response {
	uint64_t address;  /* READ */
	uint64_t original; /* atomic */
	uint32_t rkey;
	uint32_t srqn;
	uint32_t length;
	uint32_t psn;
	uint32_t msn;
	uint32_t packets; /* 0 if the entry is not in use */
	uint32_t start;	  /* the packet with which the present answer began */
	uint32_t sent;	  /* equal to `packets` unless an answer is owed */
	bool atomic;
	bool answered; /* in full, once at least */
};

struct responder {
	uint32_t psn; /* expected */
	uint32_t msn;
	bool established; /* a request has arrived */
	bool nak_sent;	  /* so packets ahead of `psn` get no answer */

	/* The message that is arriving. */
	unsigned int message; /* IS_SEND, IS_WRITE, or 0 between messages */
	uint32_t received;
	uint32_t length; /* WRITE */
	uint32_t rkey;
	uint64_t address;
	uint32_t srqn;
	const struct recv_wqe *wqe;

	struct response responses[LIMIT_RD_ATOMIC];
	uint8_t oldest; /* the entry to be reused next */
	uint8_t owed;	/* how many entries have packets to send */
	uint64_t paused_until;

	/* Answers leave in order, so these two wait until no response is owed. */
	struct {
		bool waiting;
		uint8_t syndrome;
		uint32_t psn;
	} ack;
	struct {
		enum transport_cause cause;
		struct packet packet;
	} failure;
};

enum half {
	HALF_REQUESTER,
	HALF_RESPONDER,
};

/* The owner stages the writes of a QP as one, but a failure belongs to the half that wrote. */
struct staging {
	bool pending;
	enum half writer;
	bool failed[2];
};
