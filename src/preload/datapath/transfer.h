/* One access to a peer's memory, as each way into it sees it. */
#pragma once

#include <sys/param.h>

#include "preload/datapath/attempt.h"

enum {
	MAX_COPY = 1 << 20, /* in one system call, since the daemon may have to wait for it */
	MAX_TRIES = 4,	    /* of one copy: the revocation of another key fails it too */
	MAX_PIECES = LIMIT_SGE + sizeof(uint64_t),
};

/* A way that fails leaves `done` true, and the next goes on from there. */
struct transfer {
	const struct attempt *attempt;
	struct key_grant grant;
	uint64_t address; /* in the peer */
	uint32_t length;
	uint32_t done;
	const struct iovec *buffers; /* ours, from `offset` on */
	uint32_t offset;
	uint8_t tail; /* so many of the last bytes are copied by themselves, after the rest */
	/* Nobody has looked at what its pages allow, as registering does unless it is on demand. */
	bool unchecked;
	/* If set, it may go on only while it holds this atomic lock. */
	const _Atomic uint32_t *lock;
};

/* Programs poll on a WRITE's last bytes, so its last word must land last. */
ALWAYS_INLINE uint8_t tail_of(uint64_t address, uint32_t length)
{
	return MIN(length, (address + length - 1) % 8 + 1);
}

/* With the attempt's buffers. False if the key does not allow the access. */
ALWAYS_INLINE bool transfer_begin(struct transfer *transfer, const struct attempt *attempt,
				  const struct key_access *remote)
{
	if (key_resolve(attempt->destination->keys, remote, &transfer->grant, &transfer->address) !=
	    KEY_OK)
		return false;
	transfer->attempt = attempt;
	transfer->length = remote->length;
	transfer->done = transfer->offset = 0;
	transfer->buffers = attempt->buffers;
	transfer->unchecked = transfer->grant.flags & IBV_ACCESS_ON_DEMAND;
	transfer->lock = NULL;
	transfer->tail = remote->rights == IBV_ACCESS_REMOTE_WRITE
				 ? tail_of(transfer->address, remote->length)
				 : 0;
	return true;
}

/* The check between a seek, or the taking of a permit, and the copy. */
ALWAYS_INLINE bool transfer_is_allowed(const struct transfer *transfer)
{
	const struct attempt *attempt = transfer->attempt;
	const struct destination *destination = attempt->destination;

	if (attempt->claim && destination->cq.ring.shared->tail != attempt->claim->tail)
		return false;
	if (transfer->lock && *transfer->lock != attempt->qp->poster)
		return false;
	return destination_is_open(destination) && key_stands(destination->keys, &transfer->grant);
}

/*
 * The check after a read. The fence orders the copy before it, and pairs with those in key_store()
 * and exchange(): if we have read what the owner wrote after a revocation, the check fails.
 */
ALWAYS_INLINE bool transfer_was_allowed(const struct transfer *transfer)
{
	atomic_thread_fence(memory_order_acquire);
	return transfer_is_allowed(transfer);
}

/* The longest run of our bytes from `at` that is in one buffer, and all tail or none of it. */
ALWAYS_INLINE struct iovec transfer_piece(const struct transfer *transfer, uint32_t at)
{
	const struct iovec *buffer = transfer->buffers;
	uint32_t body = transfer->length - transfer->tail;
	size_t skipped = transfer->offset + at;

	for (; skipped >= buffer->iov_len; buffer++)
		skipped -= buffer->iov_len;
	return (struct iovec){ (uint8_t *)buffer->iov_base + skipped,
			       MIN(buffer->iov_len - skipped,
				   (at < body ? body : transfer->length) - at) };
}

/* The next system call's pieces, at most MAX_PIECES. Returns their number, and their `length`. */
static inline unsigned int transfer_next_pieces(const struct transfer *transfer,
						struct iovec *pieces, size_t *length)
{
	size_t left = transfer->length - transfer->done;
	/* A call does not end inside the last word. */
	size_t most = left <= MAX_COPY + sizeof(uint64_t) ? left : MAX_COPY;
	unsigned int count = 0;

	/* The kernel puts no fence between two pieces, so the tail may need a call of its own. */
	if (!TOTAL_STORE_ORDER && left > transfer->tail)
		most = MIN(most, left - transfer->tail);
	for (*length = 0; *length < most; *length += pieces[count++].iov_len) {
		pieces[count] = transfer_piece(transfer, transfer->done + *length);
		pieces[count].iov_len = MIN(pieces[count].iov_len, most - *length);
	}
	return count;
}
