/*
 * Two transport engines, with queues and memory of their own, joined by a link that can misbehave.
 */
#pragma once

#include "transport/transport.h"

/* The fuzzer makes a rig for each input, and so a smaller one. */
#ifndef RIG_MEMORY
#define RIG_MEMORY (1 << 21)
#define RIG_DEPTH 512 /* of every queue; none wraps */
#endif

enum {
	RIG_LINK = 4096,
	RIG_QKEY = 0x1234,
	RIG_SRQN = 77,
	RIG_ALT_TIMEOUT = 12,

	/* An address is an offset into an end's memory. Any other key is invalid. */
	KEY_ALL = 0x100,
	KEY_NO_RIGHTS = 0x200,
	KEY_UNMAPPED = 0x300, /* writes are staged, and fail in the flush */
};

struct rig_completion {
	enum ibv_wc_status status;
	enum transport_cause cause;
	enum ibv_wc_opcode opcode;
	unsigned int flags;
	uint32_t length;
	uint32_t imm;
	bool solicited;
};

struct rig_end {
	struct transport transport;
	struct rig *rig;
	struct rig_end *peer;
	uint8_t memory[RIG_MEMORY];

	struct send_wqe sends[RIG_DEPTH];
	struct rig_completion sent[RIG_DEPTH];
	unsigned int sends_posted, sends_seen, sends_done;
	struct recv_wqe receives[RIG_DEPTH];
	struct rig_completion received[RIG_DEPTH];
	unsigned int receives_posted, receives_seen, receives_taken, receives_done;

	enum ibv_event_type events[8];
	unsigned int event_count;
	unsigned int notes[NOTE_DUPLICATE + 1][TRANSPORT_CAUSES];
	unsigned int packets, reads, atomics, local_operations;
	struct packet last_packet;
	const char *refusal; /* why rig_modify() failed */
	bool revoked;	     /* every key is invalid */
	bool flush_fails;
	bool staged;
};

struct rig_flight {
	struct rig_end *to;
	uint64_t due;
	uint16_t path;
	struct packet packet;
	uint8_t payload[PACKET_PAYLOAD_MAX];
};

struct rig {
	struct transport_shared shared;
	struct rig_end a, b;
	uint64_t now;
	uint32_t budget;
	struct address address;

	uint64_t random;
	unsigned int drop, duplicate, reorder; /* percent */
	unsigned int drop_nth;		       /* counts down with each packet */
	/* A path is the `dlid` of an address vector, the same at both ends. This has a bit for
	 * each. */
	uint32_t cut_paths;
	struct rig_flight *link[RIG_LINK]; /* by `due` */
	unsigned int in_flight;
};

/* Both QPs are in RESET. For XRC, pass XRC_SEND: `b` is then the receiving end. */
struct rig *rig_create(enum ibv_qp_type type);
void rig_destroy(struct rig *rig);
/* MTU 1024, all rights, 7 retries, PSNs just below the wrap. */
struct ibv_qp_attr rig_attributes(void);
/* The mask with which a QP of this type first enters `state`. */
int rig_mask(enum ibv_qp_type type, enum ibv_qp_state state);
/* Takes a QP from its state up to `state`. */
void rig_raise(struct rig_end *end, struct ibv_qp_attr attr, enum ibv_qp_state state);
void rig_connect(struct rig *rig, struct ibv_qp_attr attr);
void rig_move(struct rig_end *end, enum ibv_qp_state state);
/* Returns 0 or -EINVAL. */
int rig_modify(struct rig_end *end, const struct ibv_qp_attr *attr, int mask);
/* Loads an alternate path, and moves to Rearm. */
void rig_rearm(struct rig_end *end, uint16_t path);

/* Each returns the WQE, which may be changed until the rig next runs. */
struct send_wqe *rig_post(struct rig_end *end, enum ibv_wr_opcode opcode, uint64_t local,
			  uint32_t length, uint64_t remote);
struct recv_wqe *rig_post_receive(struct rig_end *end, uint64_t local, uint32_t length);

/* Runs both ends once, and moves on to the next thing due. Returns false if there is none. */
bool rig_step(struct rig *rig);
void rig_run_until_idle(struct rig *rig);
uint32_t rig_random(struct rig *rig, uint32_t bound);
void rig_fill(struct rig *rig, uint8_t *bytes, size_t length);
