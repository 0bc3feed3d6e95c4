/* Why the transport failed a request, raised an event, dropped a packet or sent one again. */
#pragma once

enum transport_cause {
	CAUSE_NONE,
	CAUSE_FLUSHED,
	CAUSE_MODIFIED, /* by ibv_modify_qp() */
	CAUSE_FORCED,	/* by transport_fail() */

	/* Found by the requester. */
	CAUSE_BAD_WR_OPCODE,
	CAUSE_BAD_WR_LENGTH,
	CAUSE_GATHER_FAILED,  /* a memory callback refused */
	CAUSE_SCATTER_FAILED, /* a memory callback refused */
	CAUSE_LOCAL_OPERATION_FAILED,
	CAUSE_ACK_TIMEOUT,
	CAUSE_ANSWER_OVERDUE,
	CAUSE_RESPONSE_LOST,
	CAUSE_BAD_RESPONSE,
	CAUSE_STALE_RESPONSE,
	CAUSE_NAK_INVALID_REQUEST,
	CAUSE_NAK_REMOTE_ACCESS,
	CAUSE_NAK_REMOTE_OPERATION,

	/* Found by the responder. The requester also gives the first two, for their NAKs. */
	CAUSE_NO_RECEIVE,
	CAUSE_OUT_OF_SEQUENCE,
	CAUSE_RECEIVE_TOO_SMALL,
	CAUSE_RECEIVE_MEMORY, /* a memory callback refused */
	CAUSE_REMOTE_MEMORY,  /* a memory callback refused */
	CAUSE_QP_ACCESS,
	CAUSE_MISALIGNED,
	CAUSE_TOO_MANY_READS,
	CAUSE_BAD_OPCODE,
	CAUSE_BAD_OPCODE_ORDER,
	CAUSE_BAD_PACKET_LENGTH,
	CAUSE_BAD_INVALIDATE,
	CAUSE_BAD_SRQ,
	CAUSE_DUPLICATE,
	CAUSE_FORGOTTEN_DUPLICATE,
	CAUSE_QP_NOT_READY,
	CAUSE_QP_IN_ERROR,
	CAUSE_WRONG_SERVICE,
	CAUSE_WRONG_QKEY,

	/* Events that are not errors. */
	CAUSE_FIRST_PACKET,
	CAUSE_DRAINED,

	/* Path migration. */
	CAUSE_MIGRATION_ORDERED,
	CAUSE_RETRIES_SPENT,
	CAUSE_PEER_MIGRATED,
	CAUSE_PATH_CHANGED,
	CAUSE_WRONG_ALTERNATE,

	TRANSPORT_CAUSES,
};

/* One word, such as "no_receive". */
const char *transport_cause_name(enum transport_cause cause);
/* A sentence with no capital and no full stop, such as "no receive was posted". */
const char *transport_cause_text(enum transport_cause cause);
