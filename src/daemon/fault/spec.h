/* A fault as the user words it: "lossy h1 drop=2% after=1s". */
#pragma once

#include "daemon/fault/target.h"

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
	FAULT_KILL,
	FAULT_GID_MOVE,
	FAULT_ADDRESS_CHANGE,
	FAULT_LID_CHANGE,
	FAULT_MTU,
	FAULT_FAIL,
	FAULT_MEMLOCK,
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

/* The sides of a partition, as bits. */
enum side {
	SIDE_FIRST = 1,
	SIDE_SECOND = 2,
};

/* What an after= waits for. */
enum trigger_kind {
	TRIGGER_NONE,
	TRIGGER_TIME,
	TRIGGER_CALLS,
	TRIGGER_REQUESTS,
	TRIGGER_CM_MESSAGES,
	TRIGGER_BYTES,
};

/* What becomes of the last message that a trigger counts. */
enum fate {
	FATE_DELIVERED,
	FATE_LOST,
	FATE_CUT,     /* only its first packet arrives */
	FATE_UNACKED, /* it arrives, and its answer is lost */
};

struct trigger {
	enum trigger_kind kind;
	uint64_t count;	  /* nanoseconds, for a time */
	const char *name; /* of the call or message; NULL for any request */
	enum fate fate;
	/* Whose calls and messages count. With neither, those of the fault's target. */
	struct target by;
	struct target to;
};

struct fault_spec {
	struct spared *spared; /* owned; NULL as parsed, and if the fault stops no process */
	enum fault_kind kind;
	char *text; /* the words, single-spaced */
	/* `clear SPEC` has the kind of SPEC here, and the rest of it below; else FAULT_KINDS. */
	enum fault_kind cleared;
	struct target target;
	uint8_t *sides; /* partition: an enum side or 0 for each port; see side_of() */
	bool oneway;	/* only from the first side to the second */

	double chances[CHANCES]; /* from 0 to 1 */
	uint64_t delay;		 /* nanoseconds */
	uint64_t jitter;
	double rate; /* bits a second; 0 for no limit */
	enum ibv_mtu mtu;
	bool has_limit; /* memlock: else each process has its own */
	uint64_t limit;
	const char *opcode; /* one of packet_names(); NULL if only the trigger drops */
	const char *call;
	int error;
	uint64_t nth;	  /* 0 for every one */
	uint64_t object;  /* the QP or CQ; 0 for every one */
	char program[16]; /* kill: as the kernel shortens a name; empty for every one */

	struct trigger trigger;
};

/* On a mistake, `error` names it and gives the nearest valid form; there is nothing to clear. */
bool fault_spec_parse(const struct fabric *fabric, struct fault_spec *spec, const char *text,
		      GString *error);
void fault_spec_clear(struct fault_spec *spec);
/* For a `clear SPEC`: whether the other fault has the kind, target and settings that SPEC gives. */
bool fault_spec_clears(const struct fabric *fabric, const struct fault_spec *spec,
		       const struct fault_spec *other);

static inline uint8_t *side_of(const struct fault_spec *spec, const struct port *port)
{
	const struct host *host = port->device->host;

	return &spec->sides[(host->number - 1) * host->fabric->most_ports + port->index];
}
