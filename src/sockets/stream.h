/*
 * The state and buffers of a connection, in memory that forked processes share. One of them, the
 * owner, has the QP; any of them can take the connection back to TCP. Positions are offsets in
 * the program's byte stream.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "sockets/cursor.h"
#include "sockets/wire.h"

enum {
	RING_BYTES = 112 << 10,
	/* Resident only while in use, which is while the reader is stalled. */
	SPILL_BYTES = 4 << 20,
	SLOT_BYTES = 4 << 10,
	/* The credits of a new link. */
	DATA_SLOTS = 16,
	/*
	 * An empty message returns at least this many credits, and none can be spent before that
	 * message has been taken. That bounds the empty ones on their way; one more is for the FIN.
	 */
	CREDIT_BATCH = DATA_SLOTS / 4,
	SLOTS = DATA_SLOTS + DATA_SLOTS / CREDIT_BATCH + 1,
};

/* In the order in which a connection may pass through them. */
enum phase {
	PHASE_ACCEPTED,	   /* server: unused so far, and free to be used by any process */
	PHASE_CATCHING_UP, /* server: reads what the client cannot repeat, holding its own writes */
	PHASE_DIALING,	   /* server: waits for the answer, holding both directions */
	PHASE_OFFERED,	   /* client: waits for a dial, writing on TCP meanwhile */
	PHASE_ANSWERED,	   /* client: waits for the greeting, holding both directions */
	PHASE_RDMA,	   /* the anchor is silent until a record */
	PHASE_RETURNING,   /* our record is out, and we wait for the peer's */
	PHASE_DRAINING,	   /* on TCP, but not yet level with what the kernel has */
	PHASE_TCP,
	PHASE_FAILED,
};

/*
 * released <= posted <= ring_end <= written. The ring has up to ring_end, and the spill the rest.
 */
struct outbox {
	uint64_t written; /* by the program */
	uint64_t ring_end;
	uint64_t spill_limit; /* how far the program may write, even beyond the ring */
	uint64_t posted;      /* to the QP */
	uint64_t released;    /* read by the peer's program */
	uint64_t flushed;     /* the next byte for the anchor */
	bool shut;
	bool unkept;   /* before the switch: what goes on TCP is no longer kept in the ring */
	bool holding;  /* before the switch: nothing more goes on TCP */
	bool flushing; /* the anchor is owed the record, the ring or a shutdown */
	struct record record;
	size_t record_left;
};

struct inbox {
	uint64_t consumed; /* by the program */
	uint64_t received; /* the end of what the slots hold */
	bool finished;	   /* the peer's FIN came by RDMA */
	bool shut;

	uint64_t tcp_at;    /* the next byte on the anchor */
	uint64_t record_at; /* where the anchor has the peer's record */
	uint64_t promised;  /* the peer has said that the anchor has the stream up to here */
	bool crossed; /* our record may reset the closed peer, so the stream ends as promised */
	struct record record;
	size_t record_length;

	struct {
		uint32_t slot;
		uint32_t length;
	} held[SLOTS];
	unsigned first;
	unsigned count;
	size_t offset; /* in the first held slot */
};

struct stream {
	pthread_mutex_t lock;
	enum phase phase;
	unsigned holders; /* processes; too high after one of them is killed, which is harmless */
	bool leaving;	  /* somebody wants the connection on TCP */
	bool over;	  /* one side has closed for good */
	bool deserted;	  /* that side is the peer: what is sent now reaches nobody */
	const char *tcp_reason;
	int error;
	bool error_told;
	struct greeting greeting;
	struct outbox out;
	struct inbox in;
	_Alignas(4096) char ring[RING_BYTES];
	char slots[SLOTS][SLOT_BYTES];
	char spill[SPILL_BYTES]; /* not registered */
};

/* A bit for each slot. */
typedef uint64_t slot_set;

struct stream *stream_create(enum phase phase);
void stream_unmap(struct stream *stream);

static inline size_t outbox_room(const struct stream *stream)
{
	const struct outbox *out = &stream->out;

	return MAX(out->released + RING_BYTES, out->spill_limit) - out->written;
}

static inline bool outbox_is_writable(const struct stream *stream)
{
	return outbox_room(stream) >= RING_BYTES / 4;
}

/* `length` must fit. */
void outbox_write(struct stream *stream, struct cursor *from, size_t length);
/* The peer needs nothing before `position` any more. */
void outbox_release(struct stream *stream, uint64_t position);
/* The unbroken run of written bytes that starts at `position`. */
struct iovec outbox_run(struct stream *stream, uint64_t position);

/* Takes a slot that has been filled. Returns it at once if its bytes fit into the one before. */
slot_set inbox_add(struct stream *stream, unsigned slot, size_t length);
/* Copies without consuming. */
size_t inbox_peek(const struct stream *stream, struct cursor *to);
/* Returns the slots that this empties. */
slot_set inbox_consume(struct stream *stream, size_t length);
size_t inbox_length(const struct stream *stream);
void inbox_drop(struct stream *stream);
