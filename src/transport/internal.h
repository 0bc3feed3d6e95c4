/* What the files of transport/ ask of each other. */
#pragma once

#include "transport/transport.h"

enum {
	/* A packet counts for this much of a budget beside its payload. */
	PACKET_COST = 256,
	/* Weak ordering: how long a request or a READ response waits before its buffer is read. */
	WEAK_DELAY_NS = 100 * 1000,
};

static inline const struct transport_ops *ops(const struct transport *transport)
{
	return transport->shared->ops;
}

static inline uint64_t smaller(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline bool is_reliable(const struct transport *transport)
{
	return transport->type != IBV_QPT_UC && transport->type != IBV_QPT_UD;
}

static inline void note(struct transport *transport, enum transport_note kind,
			enum transport_cause cause, const struct packet *packet)
{
	ops(transport)->note(transport, kind, cause, packet);
}

/* How many full packets to send with one memory call: one at least. */
static inline uint32_t burst_packets(int64_t budget, uint32_t mtu)
{
	return psn_count(smaller(budget, TRANSPORT_BURST), mtu);
}

/* transport.c */

/* Completes the opcode with the QP's service, and sends the packet to the QP's peer. */
void transmit_to_peer(struct transport *transport, struct packet *packet);
enum packet_service transport_service(const struct transport *transport);
/* An error is reported between these two calls. `state` is ERR or SQE. */
void error_begin(struct transport *transport, enum ibv_qp_state state, enum transport_cause cause);
void error_finish(struct transport *transport);
/* Moves to ERR at the owner's wish. */
void error_impose(struct transport *transport, enum transport_cause cause);

/* buffers.c: each returns whether it succeeded. */

bool buffers_check(struct transport *transport, const struct send_wqe *wqe);
/* Bytes of a request, valid until the next use of the scratch buffer; or NULL. */
const uint8_t *buffers_gather(struct transport *transport, const struct send_wqe *wqe,
			      uint64_t offset, uint32_t length);
bool buffers_write(struct transport *transport, enum half half, const struct memory_ref *ref,
		   const void *from);
/* The list has room for the bytes. */
bool buffers_scatter(struct transport *transport, enum half half, const struct ibv_sge *sge,
		     uint64_t offset, const void *from, uint32_t length);
bool buffers_flush(struct transport *transport, enum half half, bool ends_write);

/* requester.c */

void requester_reset(struct requester *requester);
/* Forgets whatever was in progress. The next WQE starts at `position`. */
void requester_start(struct requester *requester, uint64_t position);
/* Puts the cursor at the first position not acknowledged. */
void requester_rewind(struct requester *requester);
void requester_run(struct transport *transport, uint64_t now, int64_t budget);
/* The position at which the part of a READ that holds `position` ends. */
uint64_t read_part_end(const struct requester *requester, uint64_t start, uint64_t end,
		       uint64_t position);
uint32_t wqe_psns(const struct transport *transport, const struct send_wqe *wqe);

/* completer.c */

void completer_input(struct transport *transport, const struct packet *packet, uint64_t now);
/* Everything before `position`, which lies in the oldest WQE or at its end, is done. */
void completer_progress(struct transport *transport, uint64_t position, uint64_t now);
/* Fails the oldest WQE, and with it the send queue. */
void completer_fail(struct transport *transport, enum ibv_wc_status status,
		    enum transport_cause cause);
void completer_check_drained(struct transport *transport);
uint64_t completer_deadline(const struct transport *transport);
void completer_time_out(struct transport *transport, uint64_t now);
/* Gives the QP all its retries back, and has it send again what is still unanswered. */
void completer_change_path(struct transport *transport);

/* migration.c */

/* Why the program may not set this state, or NULL. */
const char *migration_check(const struct transport *transport, enum ibv_mig_state wanted);
/* The rest of the attributes have been applied. */
void migration_modify(struct transport *transport, const struct ibv_qp_attr *attr, int mask);
void migration_input(struct transport *transport, const struct packet *packet);
/* Takes the alternate path if the QP is armed, and returns whether it was. */
bool migration_try(struct transport *transport, enum transport_cause cause,
		   const struct packet *packet);

/* responder.c */

void responder_input(struct transport *transport, const struct packet *packet, uint64_t now);
void responder_establish(struct transport *transport, const struct packet *packet);
/* Ends the QP with the NAK and the completion or event that `cause` calls for. */
void responder_fail(struct transport *transport, enum transport_cause cause,
		    const struct packet *packet);

/* message.c: SENDs and WRITEs, and the receive WQEs that they use. */

/* Places a packet that has the expected PSN. Returns why it could not, or CAUSE_NONE. */
enum transport_cause message_input(struct transport *transport, const struct packet *packet);
enum transport_cause datagram_input(struct transport *transport, const struct packet *packet);
/* Completes the receive WQE that is held. */
void receive_fail(struct transport *transport, enum ibv_wc_status status,
		  enum transport_cause cause, const struct packet *packet);

/* response.c: READs and atomics, and the order in which answers leave. */

enum transport_cause response_accept(struct transport *transport, const struct packet *packet,
				     uint64_t now);
/* Returns false if the request is not one that is remembered. */
bool response_repeat(struct transport *transport, const struct packet *packet);
/* Sends an ACK or a NAK, after the responses that are owed. */
void response_acknowledge(struct transport *transport, uint8_t syndrome, uint32_t psn);
/* Returns what is left of the budget. */
int64_t response_run(struct transport *transport, int64_t budget);
