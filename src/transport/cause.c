#include "transport/cause.h"

static const struct {
	const char *name;
	const char *text;
} causes[TRANSPORT_CAUSES] = {
	[CAUSE_NONE] = { "none", "nothing went wrong" },
	[CAUSE_FLUSHED] = { "flushed", "the queue was in an error state" },
	[CAUSE_MODIFIED] = { "modified", "the program moved the QP to the error state" },
	[CAUSE_FORCED] = { "forced", "the adapter moved the QP to the error state" },

	[CAUSE_BAD_WR_OPCODE] = { "bad_wr_opcode", "this type of QP does not have the opcode" },
	[CAUSE_BAD_WR_LENGTH] = { "bad_wr_length",
				  "the length is not allowed: an atomic takes 8 bytes, a datagram at most the MTU, and any other message at most 2 GiB" },
	[CAUSE_GATHER_FAILED] = { "gather_failed", "the local buffer could not be read" },
	[CAUSE_SCATTER_FAILED] = { "scatter_failed",
				   "the response could not be stored in the local buffer" },
	[CAUSE_LOCAL_OPERATION_FAILED] = { "local_operation_failed",
					   "the bind or invalidation was refused" },
	[CAUSE_ACK_TIMEOUT] = { "ack_timeout", "no answer came within the ACK timeout" },
	[CAUSE_ANSWER_OVERDUE] = { "answer_overdue",
				   "the answer is taking much longer than usual" },
	[CAUSE_RESPONSE_LOST] = { "response_lost",
				  "the response to a READ or an atomic was lost, for a later answer came first" },
	[CAUSE_BAD_RESPONSE] = { "bad_response", "the response does not fit the request" },
	[CAUSE_STALE_RESPONSE] = { "stale_response",
				   "no request is waiting for an answer with this PSN" },
	[CAUSE_NAK_INVALID_REQUEST] = { "nak_invalid_request",
					"the responder refused the request as invalid" },
	[CAUSE_NAK_REMOTE_ACCESS] = { "nak_remote_access",
				      "the responder refused access to its memory" },
	[CAUSE_NAK_REMOTE_OPERATION] = { "nak_remote_operation",
					 "the responder could not use its receive buffer" },

	[CAUSE_NO_RECEIVE] = { "no_receive", "the responder had no receive posted" },
	[CAUSE_OUT_OF_SEQUENCE] = { "out_of_sequence",
				    "the PSN is not the one that the responder expects: a packet was lost, or sq_psn differs from the peer's rq_psn" },
	[CAUSE_RECEIVE_TOO_SMALL] = { "receive_too_small",
				      "the message is longer than the receive buffer" },
	[CAUSE_RECEIVE_MEMORY] = { "receive_memory", "the receive buffer could not be written" },
	[CAUSE_REMOTE_MEMORY] = { "remote_memory",
				  "the rkey does not give this access to this address range" },
	[CAUSE_QP_ACCESS] = { "qp_access",
			      "the responder's qp_access_flags do not allow the operation" },
	[CAUSE_MISALIGNED] = { "misaligned", "the address of an atomic is not a multiple of 8" },
	[CAUSE_TOO_MANY_READS] = { "too_many_reads",
				   "more READs and atomics were outstanding than the responder's max_dest_rd_atomic" },
	[CAUSE_BAD_OPCODE] = { "bad_opcode", "the packet's opcode is not known" },
	[CAUSE_BAD_OPCODE_ORDER] = { "bad_opcode_order",
				     "the first, middle and last packets of a message came out of order" },
	[CAUSE_BAD_PACKET_LENGTH] = { "bad_packet_length",
				      "the packet's length fits neither the message nor the path MTU: the two QPs may have different path_mtu values" },
	[CAUSE_BAD_INVALIDATE] = { "bad_invalidate",
				   "the rkey that the SEND names cannot be invalidated" },
	[CAUSE_BAD_SRQ] = { "bad_srq", "the responder's XRC domain has no SRQ with this number" },
	[CAUSE_DUPLICATE] = { "duplicate",
			      "the PSN is behind the one that the responder expects: the packet came twice, or sq_psn differs from the peer's rq_psn" },
	[CAUSE_FORGOTTEN_DUPLICATE] = { "forgotten_duplicate",
					"a READ or an atomic has an old PSN, and is not one that the responder remembers" },
	[CAUSE_QP_NOT_READY] = { "qp_not_ready", "the destination QP has not been moved to RTR" },
	[CAUSE_QP_IN_ERROR] = { "qp_in_error", "the destination QP is in the error state" },
	[CAUSE_WRONG_SERVICE] = { "wrong_service", "the destination QP is of another type" },
	[CAUSE_WRONG_QKEY] = { "wrong_qkey", "the datagram's Q_Key is not the destination QP's" },

	[CAUSE_FIRST_PACKET] = { "first_packet", "the first request reached a QP in RTR" },
	[CAUSE_DRAINED] = { "drained", "every request that had started is finished" },

	[CAUSE_MIGRATION_ORDERED] = { "migration_ordered", "the program set IBV_MIG_MIGRATED" },
	[CAUSE_RETRIES_SPENT] = { "retries_spent", "its retries ran out on the primary path" },
	[CAUSE_PEER_MIGRATED] = { "peer_migrated", "a packet showed that the peer has migrated" },
	[CAUSE_PATH_CHANGED] = { "path_changed",
				 "it has migrated, and takes no more answers by the old path" },
	[CAUSE_WRONG_ALTERNATE] = { "wrong_alternate",
				    "the packet asks an armed QP to migrate, but did not come by that QP's alternate path" },
};

const char *transport_cause_name(enum transport_cause cause)
{
	return causes[cause].name;
}

const char *transport_cause_text(enum transport_cause cause)
{
	return causes[cause].text;
}
