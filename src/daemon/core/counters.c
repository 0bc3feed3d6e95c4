#include "daemon/core/counters.h"

const char *hw_counter_name(enum hw_counter counter)
{
	static const char *const names[HW_COUNTERS] = {
		[HW_LOCAL_ACK_TIMEOUT_ERR] = "local_ack_timeout_err",
		[HW_PACKET_SEQ_ERR] = "packet_seq_err",
		[HW_RNR_NAK_RETRY_ERR] = "rnr_nak_retry_err",
		[HW_OUT_OF_BUFFER] = "out_of_buffer",
		[HW_OUT_OF_SEQUENCE] = "out_of_sequence",
		[HW_DUPLICATE_REQUEST] = "duplicate_request",
		[HW_REQ_CQE_ERROR] = "req_cqe_error",
		[HW_REQ_CQE_FLUSH_ERROR] = "req_cqe_flush_error",
		[HW_REQ_REMOTE_ACCESS_ERRORS] = "req_remote_access_errors",
		[HW_REQ_REMOTE_INVALID_REQUEST] = "req_remote_invalid_request",
		[HW_REQ_TRANSPORT_RETRIES_EXCEEDED] = "req_transport_retries_exceeded",
		[HW_REQ_RNR_RETRIES_EXCEEDED] = "req_rnr_retries_exceeded",
		[HW_RESP_CQE_ERROR] = "resp_cqe_error",
		[HW_RESP_CQE_FLUSH_ERROR] = "resp_cqe_flush_error",
		[HW_RESP_LOCAL_LENGTH_ERROR] = "resp_local_length_error",
		[HW_RESP_REMOTE_ACCESS_ERRORS] = "resp_remote_access_errors",
		[HW_RETRANSMISSIONS] = "retransmissions",
		[HW_DROPPED_PACKETS] = "dropped_packets",
		[HW_ASYNC_EVENTS] = "async_events",
		[HW_CQ_OVERRUNS] = "cq_overruns",
		[HW_ENGINE_MESSAGES] = "engine_messages",
		[HW_SHORTCUT_MESSAGES] = "shortcut_messages",
		[HW_CQ_LOCKS_TAKEN] = "cq_locks_taken",
		[HW_DEFERRALS_OPENED] = "deferrals_opened",
		[HW_CONSUMERS_OVERTAKEN] = "consumers_overtaken",
		[HW_WIRE_TRUNCATED] = "wire_truncated",
		[HW_WIRE_BAD_HEADER] = "wire_bad_header",
		[HW_WIRE_BAD_LENGTH] = "wire_bad_length",
		[HW_WIRE_BAD_ICRC] = "wire_bad_icrc",
		[HW_WIRE_BAD_SOURCE] = "wire_bad_source",
		[HW_WIRE_PORT_DOWN] = "wire_port_down",
		[HW_WIRE_RECEIVE_OVERFLOW] = "wire_receive_overflow",
		[HW_WIRE_SEND_OVERFLOW] = "wire_send_overflow",
		[HW_WIRE_SEND_FAILED] = "wire_send_failed",
	};

	return names[counter];
}

const char *port_counter_name(enum port_counter counter)
{
	static const char *const names[COUNTER_COUNT] = {
		[COUNTER_XMIT_BYTES] = "port_xmit_data",
		[COUNTER_RCV_BYTES] = "port_rcv_data",
		[COUNTER_XMIT_PACKETS] = "port_xmit_packets",
		[COUNTER_RCV_PACKETS] = "port_rcv_packets",
		[COUNTER_UNICAST_XMIT_PACKETS] = "unicast_xmit_packets",
		[COUNTER_UNICAST_RCV_PACKETS] = "unicast_rcv_packets",
		[COUNTER_MULTICAST_XMIT_PACKETS] = "multicast_xmit_packets",
		[COUNTER_MULTICAST_RCV_PACKETS] = "multicast_rcv_packets",
		[COUNTER_LINK_DOWNED] = "link_downed",
		[COUNTER_RCV_ERRORS] = "port_rcv_errors",
		[COUNTER_RCV_SWITCH_RELAY_ERRORS] = "port_rcv_switch_relay_errors",
		[COUNTER_XMIT_DISCARDS] = "port_xmit_discards",
		[COUNTER_XMIT_CONSTRAINT_ERRORS] = "port_xmit_constraint_errors",
		[COUNTER_RCV_CONSTRAINT_ERRORS] = "port_rcv_constraint_errors",
	};

	return names[counter];
}

uint64_t port_counter_value(enum port_counter counter, const struct subnet_port *port)
{
	bool in_words = counter == COUNTER_XMIT_BYTES || counter == COUNTER_RCV_BYTES;

	return port->counters[counter] / (in_words ? 4 : 1);
}
