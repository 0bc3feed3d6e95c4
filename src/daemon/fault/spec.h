/* A fault as the user words it: "lossy h1 drop=2% after=1s". */
#pragma once

#include "daemon/model/fabric.h"

enum fault_kind {
	FAULT_CRASH,
	FAULT_RESUME,
	FAULT_REBOOT,
	FAULT_POWER_OFF,
	FAULT_POWER_ON,
	FAULT_LINK_DOWN,
	FAULT_LINK_UP,
	FAULT_PARTITION,
	FAULT_CLEAR,
	FAULT_LOSSY,
	FAULT_DROP,
	FAULT_QP_ERROR,
	FAULT_CQ_OVERRUN,
	FAULT_DEVICE_FATAL,
	FAULT_DEVICE_REMOVE,
	FAULT_FAIL,
	FAULT_KINDS,
};

/* What `lossy` does to a share of the packets. */
enum chance {
	CHANCE_DROP,
	CHANCE_CORRUPT,
	CHANCE_DUPLICATE,
	CHANCE_REORDER,
	CHANCES,
};

struct fault_spec {
	struct spared *spared; /* owned; NULL as parsed, and if the fault stops no process */
	enum fault_kind kind;
	char *text;		  /* the words, single-spaced */
	struct host *host;	  /* NULL for clear, partition and a switch's port */
	struct subnet_port *port; /* NULL for all of the host's */
	uint8_t *sides;		  /* partition: 1, 2 or 0 for neither, by host number - 1 */

	double chances[CHANCES]; /* from 0 to 1 */
	uint64_t delay;		 /* nanoseconds */
	uint64_t jitter;
	const char *opcode; /* one of packet_names() */
	const char *call;
	int error;
	uint64_t nth;	 /* 0 for every one */
	uint64_t object; /* the QP or CQ; 0 for every one */

	uint64_t after_time;
	uint64_t after_messages;
};

/* On a mistake, `error` names it and gives the nearest valid form; there is nothing to clear. */
bool fault_spec_parse(const struct fabric *fabric, struct fault_spec *spec, const char *text,
		      GString *error);
void fault_spec_clear(struct fault_spec *spec);
