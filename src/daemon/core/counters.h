/* The counters of a host's port, as sysfs and `weft status` name them. */
#pragma once

#include "subnet/subnet.h"

/* Those in hw_counters/. Each port has an array of them. */
enum hw_counter {
	/* Named as on ConnectX adapters. */
	HW_LOCAL_ACK_TIMEOUT_ERR,
	HW_PACKET_SEQ_ERR,
	HW_RNR_NAK_RETRY_ERR,
	HW_OUT_OF_BUFFER,
	HW_OUT_OF_SEQUENCE,
	HW_DUPLICATE_REQUEST,
	HW_REQ_CQE_ERROR,
	HW_REQ_CQE_FLUSH_ERROR,
	HW_REQ_REMOTE_ACCESS_ERRORS,
	HW_REQ_REMOTE_INVALID_REQUEST,
	HW_REQ_TRANSPORT_RETRIES_EXCEEDED,
	HW_REQ_RNR_RETRIES_EXCEEDED,
	HW_RESP_CQE_ERROR,
	HW_RESP_CQE_FLUSH_ERROR,
	HW_RESP_LOCAL_LENGTH_ERROR,
	HW_RESP_REMOTE_ACCESS_ERRORS,

	/* weft's own. */
	HW_RETRANSMISSIONS,
	HW_DROPPED_PACKETS,
	HW_ASYNC_EVENTS,
	HW_CQ_OVERRUNS,
	HW_ENGINE_MESSAGES,
	HW_SHORTCUT_MESSAGES,
	HW_CQ_LOCKS_TAKEN,
	HW_DEFERRALS_OPENED,
	HW_CONSUMERS_OVERTAKEN,

	/* Packets that --wire has dropped. */
	HW_WIRE_TRUNCATED,
	HW_WIRE_BAD_HEADER,
	HW_WIRE_BAD_LENGTH,
	HW_WIRE_BAD_ICRC,
	HW_WIRE_BAD_SOURCE,
	HW_WIRE_PORT_DOWN,
	HW_WIRE_RECEIVE_OVERFLOW,
	HW_WIRE_SEND_OVERFLOW,
	HW_WIRE_SEND_FAILED,
	HW_COUNTERS,
};

const char *hw_counter_name(enum hw_counter counter);

/* A counter of the PMA, in counters/. The name is NULL if sysfs lacks it. */
const char *port_counter_name(enum port_counter counter);
uint64_t port_counter_value(enum port_counter counter, const struct subnet_port *port);
