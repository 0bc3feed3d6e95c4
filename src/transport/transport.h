/*
 * The transport of one QP: RC, UC, UD, or either end of XRC.
 *
 * This is an engine, with no I/O, no clock and no allocation. Its owner embeds a struct transport,
 * gives it packets and the time in nanoseconds, and supplies queues and memory through callbacks.
 * After any call that changes it, ask transport_ready() and transport_deadline() again.
 */
#pragma once

#include "ipc/profile.h"
#include "ipc/wqe.h"
#include "proto/packet.h"
#include "transport/cause.h"
#include "transport/state.h"

#define TRANSPORT_NEVER UINT64_MAX

enum {
	TRANSPORT_BURST = 64 * 1024, /* the most that one memory call reads */
};

struct transport;

struct memory_ref {
	uint64_t address;
	uint32_t length; /* never 0 */
	uint32_t key;
	unsigned int access; /* the rights needed, of enum ibv_access_flags; 0 to gather */
	bool remote;	     /* the key is an rkey */
	bool receive;	     /* the buffer is a receive's, which may be in the PD of an SRQ */
};

struct receive_completion {
	enum ibv_wc_status status;
	enum transport_cause cause;
	const struct packet *packet; /* the message's last, or the one at fault; NULL in a flush */
	/* The rest is set only on success. */
	enum ibv_wc_opcode opcode;
	unsigned int flags; /* enum ibv_wc_flags */
	uint32_t length;
	uint32_t imm; /* immediate data in network byte order, or the rkey that was invalidated */
	bool solicited;
};

enum transport_note {
	NOTE_DROP,	 /* a packet was dropped in silence */
	NOTE_RETRANSMIT, /* the requester goes back to its oldest unanswered packet */
	NOTE_NAK_SENT,	 /* RNR NAKs too, with CAUSE_NO_RECEIVE */
	NOTE_NAK_RECEIVED,
	NOTE_DUPLICATE, /* a request came again, and was answered again */
};

/* None may be NULL, and none may call the engine, except its functions that take a const. */
struct transport_ops {
	/*
	 * The n-th oldest send WQE that is not retired, or NULL. It is a private copy, with num_sge
	 * and inline_length in range, that neither changes nor moves until it is retired.
	 */
	const struct send_wqe *(*send_wqe)(struct transport *transport, uint32_t n);
	/* Retires WQE 0, signalled or not. */
	void (*retire_send)(struct transport *transport, enum ibv_wc_status status,
			    enum transport_cause cause);

	/*
	 * XRC_RECV only: chooses the SRQ, and with it the PD, for the calls that follow. Returns 0,
	 * or an error if the QP's domain has no such SRQ. While a receive WQE is held, another SRQ
	 * may be selected to answer an earlier READ; the WQE still completes where it came from.
	 */
	int (*select_srq)(struct transport *transport, uint32_t srqn);
	/*
	 * Takes the next receive WQE: a private copy, valid until it is completed or the QP is
	 * reset. At most one is held. Returns 0, -EAGAIN if there is none, or -EMSGSIZE, leaving it
	 * posted, if its buffers hold fewer than `min_length` bytes.
	 */
	int (*take_receive)(struct transport *transport, uint32_t min_length,
			    const struct recv_wqe **wqe);
	void (*complete_receive)(struct transport *transport,
				 const struct receive_completion *completion);

	/* Each of these four validates the key anew, and returns 0 or a negative errno. */
	int (*check)(struct transport *transport, const struct memory_ref *ref);
	int (*read)(struct transport *transport, const struct memory_ref *ref, void *to);
	/* May stage the bytes until flush(). They must land before a later read() or atomic(). */
	int (*write)(struct transport *transport, const struct memory_ref *ref, const void *from);
	/* Compare-and-swap if `compare` is not NULL, else fetch-and-add. */
	int (*atomic)(struct transport *transport, const struct memory_ref *ref,
		      const uint64_t *compare, uint64_t swap_add, uint64_t *original);
	/*
	 * Lands what this QP has staged, and reports any failure since the last flush. Called at
	 * the end of each message and before an ACK. `ends_write`: the bytes end an RDMA WRITE.
	 */
	int (*flush)(struct transport *transport, bool ends_write);

	/* Performs a bind or a local invalidate, once, when all before it have completed. */
	enum ibv_wc_status (*local_operation)(struct transport *transport,
					      const struct send_wqe *wqe);
	/* For a SEND with invalidate. Returns 0 or a negative errno. */
	int (*invalidate)(struct transport *transport, uint32_t rkey);

	/*
	 * The owner fills in the address and the P_Key, and copies what it keeps. `av` is the WQE's
	 * on UD, and otherwise the QP's.
	 */
	void (*transmit)(struct transport *transport, struct packet *packet,
			 const struct ibv_ah_attr *av);

	/*
	 * `packet`, here and in note(), is the one that was received, or NULL. PATH_MIG comes just
	 * before the alternate path, with its port, replaces the primary one in `attr`.
	 */
	void (*event)(struct transport *transport, enum ibv_event_type event,
		      enum transport_cause cause, const struct packet *packet);
	/*
	 * An error has moved the QP to ERR or SQE. Called before the completions and events that
	 * tell of it; not called by transport_modify() or transport_fail().
	 */
	void (*state_changed)(struct transport *transport, enum transport_cause cause);
	void (*note)(struct transport *transport, enum transport_note note,
		     enum transport_cause cause, const struct packet *packet);
};

/* What all the QPs of one thread share. */
struct transport_shared {
	const struct transport_ops *ops;
	bool roce;
	/*
	 * Clear: each request takes effect after all before it, as if fenced. Set: requests pass an
	 * unfenced READ or atomic, and buffers are read late.
	 */
	bool weak_ordering;
	const struct profile *profile;
	uint8_t scratch[TRANSPORT_BURST];
};

/* The owner may read the fields down to `attr`. Only transport/ writes any. */
struct transport {
	struct transport_shared *shared;
	enum ibv_qp_type type;
	uint32_t qpn;
	bool has_srq;
	/* As last set, with the present qp_state. For the PSNs use transport_query(). */
	struct ibv_qp_attr attr;

	struct requester requester;
	struct responder responder;
	struct staging staging;
	bool migration_refused; /* PATH_MIG_ERR has been raised for this alternate path */
};

/* The QP starts in RESET. There is nothing to undo. */
void transport_init(struct transport *transport, struct transport_shared *shared,
		    enum ibv_qp_type type, uint32_t qpn, bool has_srq);

/*
 * Checks the transition, the mask and the ranges of values; not the port, the P_Key index or the
 * address vectors. Returns 0, or -EINVAL with a static sentence in `*why`.
 */
int transport_check_modify(const struct transport *transport, const struct ibv_qp_attr *attr,
			   int mask, const char **why);
/*
 * Applies what has passed the check. A move to ERR flushes before it returns. A move to RESET
 * forgets every WQE, a held receive too, with no callback: the owner empties the queues.
 */
void transport_modify(struct transport *transport, const struct ibv_qp_attr *attr, int mask);
/* Fills in all but `cap`. */
void transport_query(const struct transport *transport, struct ibv_qp_attr *attr);
/* Moves to ERR and flushes, unless in RESET or ERR. QP_FATAL is the owner's to raise, first. */
void transport_fail(struct transport *transport);

/*
 * Whether the packet must have come by the alternate path, and not the primary one. If it has not,
 * it goes to transport_refuse_migration() in place of transport_input().
 */
bool transport_asked_to_migrate(const struct transport *transport, const struct packet *packet);
void transport_refuse_migration(struct transport *transport, const struct packet *packet);
/* What the QP's packets have as `rearmed`. */
bool transport_is_rearmed(const struct transport *transport);

/* The owner has checked the P_Key and, on a connected QP, the path. May transmit an ACK. */
void transport_input(struct transport *transport, const struct packet *packet, uint64_t now);
/*
 * Fires the timer if it is due, sends about `budget` bytes of requests and READ responses, and in
 * ERR or SQE flushes what has been posted since. Call it after a post, at the deadline, and while
 * transport_ready(), which is what it returns.
 */
bool transport_run(struct transport *transport, uint64_t now, uint32_t budget);
/* Whether transport_run() may have work, other than new posts and the timer. Cheap. */
bool transport_ready(const struct transport *transport);
/* When the timer is due, or TRANSPORT_NEVER. Cheap. */
uint64_t transport_deadline(const struct transport *transport);

/* How long one ACK timeout lasts, with the profile's floors; 0 if it is infinite. */
uint64_t transport_ack_timeout(const struct transport *transport);
/* How many of those in a row fail a request. */
unsigned int transport_tries(const struct transport *transport);
/* The time that a value of min_rnr_timer stands for. */
uint64_t transport_rnr_delay(unsigned int code);

/* ACK timeouts, the running one too, last as if `timeout` were at least this. 0 lifts the floor. */
void transport_set_timeout_floor(struct transport *transport, uint8_t timeout);
/*
 * While the requester waits for an answer or after an RNR NAK: when its request will fail if
 * nothing changes. Else, and if it will try for ever, TRANSPORT_NEVER.
 */
uint64_t transport_failure_time(const struct transport *transport);
/* Whether that wait follows an RNR NAK. */
bool transport_awaits_receive(const struct transport *transport);
/* Brings the end of that wait forward. */
void transport_shorten_wait(struct transport *transport, uint64_t time);
/* Starts a running ACK timeout afresh: for when the answer is only waiting its turn. */
void transport_restart_timeout(struct transport *transport, uint64_t now);
/*
 * For a path that loses packets. Allows at most `packets` unacknowledged, fewer for a while after a
 * loss; asks for a long READ in parts; and sends again when an answer is overdue, ahead of the ACK
 * timeout and without spending a retry. Call it while the requester is idle; a move to RESET undoes
 * it.
 */
void transport_set_window(struct transport *transport, uint32_t packets);
/*
 * While this is set, SENDs and WRITEs may have far more packets unacknowledged, unless some have
 * been lost lately or the owner has set a window.
 */
void transport_set_long_path(struct transport *transport, bool long_path);

/* The path MTU in bytes. A UD QP has its port's, which is 4096 until the owner says otherwise. */
uint32_t transport_mtu(const struct transport *transport);
void transport_set_datagram_mtu(struct transport *transport, enum ibv_mtu mtu);

/* For the shortcut, which carries messages past the engine. */

/* The PSN of the first packet that has never been sent. */
uint32_t transport_send_psn(const struct transport *transport);
uint32_t transport_expected_psn(const struct transport *transport);
/* How many bytes have been placed of the message that is arriving. */
static inline uint32_t transport_received(const struct transport *transport)
{
	return transport->responder.received;
}
/* Every WQE that was started has been retired. */
bool transport_requester_idle(const struct transport *transport);
/* Between messages, with no receive WQE held and no response owed. */
bool transport_responder_idle(const struct transport *transport);
/* Some READ or atomic that has come is yet to be answered in full. */
bool transport_owes_responses(const struct transport *transport);
/* There has been a timeout or a NAK, and no progress since. */
bool transport_retrying(const struct transport *transport);
/* The next packet from `sender` would arm `receiver`, or ask it to migrate. */
bool transport_migration_pending(const struct transport *receiver, const struct transport *sender);
/* Counts what the shortcut carried. That side must be idle, unless `psns` is 0. */
void transport_advance_requester(struct transport *transport, uint64_t psns);
/* Raises COMM_EST if these are the first packets to reach a QP in RTR. */
void transport_advance_responder(struct transport *transport, uint64_t psns, uint64_t messages);
