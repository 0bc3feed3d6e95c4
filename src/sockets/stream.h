/*
 * The state and buffers of a connection, in memory that forked processes share. One of them, the
 * owner, has the QP; any of them can take the connection back to TCP. Positions are offsets in
 * the program's byte stream.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "sockets/cursor.h"
#include "sockets/wire.h"

enum {
	RING_BYTES = 112 << 10,
	/* Enough for both ends' largest kernel buffers. Resident only while in use. */
	SPILL_BYTES = 16 << 20,
	/* So much may be written without a wait, even in pieces too small to use credits well. */
	PROMPT_BYTES = 32 << 10,
	SLOT_BYTES = 4 << 10,
	/* The room at which a socket counts as writable. */
	WRITABLE_BYTES = 4 * SLOT_BYTES,
	/* The credits of a new link. */
	DATA_SLOTS = 16,
	/*
	 * An empty message returns at least this many credits, and none can be spent before that
	 * message has been taken. That bounds the empty ones on their way; one more is for the FIN.
	 */
	CREDIT_BATCH = DATA_SLOTS / 4,
	SLOTS = DATA_SLOTS + DATA_SLOTS / CREDIT_BATCH + 1,
	/*
	 * Those sizes keep a connection small, but its two ends then spend much of a bulk transfer
	 * waiting for each other. So a direction that has carried much becomes wide: its sender
	 * takes a larger ring, and its receiver larger slots, which are numbered from SLOTS.
	 */
	WIDENING = 16,
	WIDE_RING_BYTES = (DATA_SLOTS + CREDIT_BATCH) * WIDENING * SLOT_BYTES,
	WIDE_SLOT_BYTES = WIDENING * SLOT_BYTES,
};

/* In the order in which a connection may pass through them. */
enum phase {
	PHASE_ACCEPTED,	   /* server: unused so far, and free to be used by any process */
	PHASE_YOUNG,	   /* on TCP until moving will pay: see young.h */
	PHASE_CATCHING_UP, /* server: reads what the client cannot repeat */
	PHASE_DIALING,	   /* server: waits for the answer, as do writes; reads too unless young */
	PHASE_OFFERED,	   /* client: waits for a dial, writing on TCP meanwhile */
	PHASE_ANSWERED,	   /* client: waits for the greeting, likewise */
	PHASE_RDMA,	   /* the anchor has only records and copies */
	PHASE_RETURNING,   /* our last record is queued, and we wait for the peer's */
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
	uint64_t posted;   /* to the QP */
	uint64_t released; /* read by the peer's program */
	uint64_t flushed;  /* the next byte for the anchor */
	bool is_wide;
	bool shut;
	bool unkept;   /* before the switch: what goes on TCP is no longer kept in the ring */
	bool holding;  /* before the switch: the server is catching up, so all is kept again */
	bool stalled;  /* the reader has stopped reading, so writes may go on as a copy */
	bool copying;  /* the anchor's last record began a copy */
	bool flushing; /* the anchor is owed the last record, the ring or a shutdown */
	bool deferred; /* that record waits until the kernel has sent our copies */
	struct record records[2]; /* the end of these is still to be written */
	size_t records_left;
};

/* Values of copy_end while the sender has yet to say. */
#define COPY_OPEN UINT64_MAX
#define COPY_EARLY (UINT64_MAX - 1) /* the client's proof will */

struct inbox {
	uint64_t consumed; /* by the program */
	uint64_t received; /* by RDMA; the end of what the slots hold */
	uint64_t copied;   /* the end of the copies taken from the anchor */
	bool finished;	   /* the stream ends with what the slots and the copies hold */
	bool shut;

	uint64_t tcp_at;    /* the next byte on the anchor */
	uint64_t copy_end;  /* where the anchor's present copy ends */
	bool copy_is_last;  /* the stream ends at `copied` */
	bool trusts_copies; /* the program may read them, as no failure of the path is behind it */
	bool holds_copies;  /* their buffer has pages to free */
	uint64_t promised;  /* the peer has said that its stream reaches this far */
	bool crossed; /* our record may reset the closed peer, so the stream ends as promised */
	struct record record;
	size_t record_length; /* while short of the secret, these may yet prove part of a copy */

	struct {
		uint32_t slot;
		uint32_t length;
	} held[SLOTS];
	unsigned first;
	unsigned count;
	size_t offset; /* in the first held slot */
};

/*
 * Where messages land. The owner's are private memory, which weft fills far faster than memory that
 * outlives a process.
 */
struct slots {
	char narrow[SLOTS][SLOT_BYTES];
	char wide[SLOTS][WIDE_SLOT_BYTES];
};

static inline char *slot_bytes(const struct slots *slots, unsigned slot)
{
	return (char *)(slot < SLOTS ? slots->narrow[slot] : slots->wide[slot - SLOTS]);
}

static inline size_t slot_size(bool is_wide)
{
	return is_wide ? WIDE_SLOT_BYTES : SLOT_BYTES;
}

static inline size_t ring_size(const struct outbox *out)
{
	return out->is_wide ? WIDE_RING_BYTES : RING_BYTES;
}

struct stream {
	pthread_mutex_t lock;
	enum phase phase;
	atomic_uint
		holders; /* processes; too high after one of them is killed, which is harmless */
	bool forked;
	bool has_used_buffers; /* or has had them registered */
	bool was_young;
	bool guarded;	   /* see anchor_guard() */
	bool leaving;	   /* somebody wants the connection on TCP */
	bool needs_kernel; /* and is about to use it in a way that we cannot follow */
	bool bequeathed;   /* see heir.h */
	bool over;	   /* one side has closed for good */
	bool deserted;	   /* that side is the peer: what is sent now reaches nobody */
	const char *tcp_reason;
	int error;
	bool error_told;
	int anchor_error;     /* the kernel tells it only once, to whichever call comes first */
	bool resets_at_death; /* see anchor_reset_at_death() */
	struct linger linger; /* the program's, meanwhile */
	bool keeps_alive;     /* see anchor_keep_alive() */
	int keepalive[4];     /* the program's options, meanwhile */
	struct greeting greeting;
	struct proof proof;
	struct outbox out;
	struct inbox in;
	_Alignas(4096) char ring[RING_BYTES];
	char wide_ring[WIDE_RING_BYTES];
	/* These are never registered. */
	struct slots mirror; /* of the owner's slots, for the other holders; only if `forked` */
	char spill[SPILL_BYTES];
	char copies[SPILL_BYTES];
};

/* A bit for each slot. */
typedef uint64_t slot_set;

struct stream *stream_create(enum phase phase);
void stream_destroy(struct stream *stream);
void streams_after_fork(void);
/* Counts the child of a fork that is about to happen. `slots` is NULL unless this process has some.
 */
void stream_share(struct stream *stream, const struct slots *slots);

/* A forked child does not get these. */
struct slots *slots_create(void);
void slots_destroy(struct slots *slots);

/* How much more may be written, if no more than `capacity` is to be unread. */
static inline size_t outbox_room(const struct stream *stream, size_t capacity)
{
	return capacity - MIN(capacity, stream->out.written - stream->out.released);
}

/* `length` must fit. */
void outbox_write(struct stream *stream, struct cursor *from, size_t length);
/* The anchor has taken `length` bytes, and they are not to be kept; nor are any before them. */
void outbox_pass(struct stream *stream, struct cursor *from, size_t length);
/* The peer needs nothing before `position` any more. */
void outbox_release(struct stream *stream, uint64_t position);
/* Goes over to the wide ring. Sends under way may still read the other. */
void outbox_widen(struct stream *stream);
/* The unbroken run of written bytes that starts at `position`. */
struct iovec outbox_run(struct stream *stream, uint64_t position);

/* Takes a slot that has been filled. Returns it at once if it need not be held. */
slot_set inbox_add(struct stream *stream, struct slots *slots, unsigned slot, size_t length);
/* Copies without consuming. */
size_t inbox_peek(const struct stream *stream, const struct slots *slots, struct cursor *to);
/* Returns the slots that this empties. */
slot_set inbox_consume(struct stream *stream, size_t length);
size_t inbox_length(const struct stream *stream);
void inbox_drop(struct stream *stream);

/* Takes the anchor's next bytes, and keeps those not yet read. False if they cannot be right. */
bool inbox_add_copy(struct stream *stream, const char *bytes, size_t length);
/* How much the program may read from the copies, once the slots are empty. */
size_t inbox_copy_length(const struct stream *stream);
void inbox_peek_copy(const struct stream *stream, struct cursor *to, size_t length);
/* Frees the copies' memory, if all of them have been read. */
void inbox_trim(struct stream *stream);

/* The end of all that has come, by either way. */
static inline uint64_t inbox_end(const struct inbox *in)
{
	return MAX(in->consumed, MAX(in->received, in->copied));
}
