/*
 * A peer's memory is reached through a mem_fd, whose open file the daemon shares.
 *
 * To write, we seek, then check the key and the gate, then copy. To revoke, the daemon clears the
 * key or closes the gate, and then poisons the mem_fd (see MEM_FD_POISON). So a revocation that our
 * check missed has moved the position after our seek, however long ago that was, and the copy
 * fails. A read changes nothing in the peer, so it is checked afterwards.
 *
 * The calls go by syscall(), as libc's are hooked and are cancellation points.
 */
#include "preload/datapath/shortcut_memory.h"

#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	MAX_COPY = 1 << 20, /* the daemon may have to wait for one */
	MAX_POISONINGS = 4, /* tries of a copy: a poisoning for another key fails it too */
	MAX_PIECES = LIMIT_SGE + sizeof(uint64_t),
};

bool shortcut_await_landing(struct attempt *attempt)
{
	struct destination *destination = attempt->destination;

	/*
	 * A payload that is deferred after this look is from a post that ran at the same time as
	 * ours, so either may come first.
	 */
	attempt->landed = attempt->landed || destination_deferral(destination) == DEFERRAL_CLOSED ||
			  destination_request(attempt->qp, destination, NEED_LANDING);
	return attempt->landed;
}

void shortcut_discourage_deferral(const struct destination *destination)
{
	_Atomic uint32_t *cost = &destination->peer->page->placing_cost;

	if (atomic_load_explicit(cost, memory_order_relaxed))
		atomic_store_explicit(cost, 0, memory_order_relaxed);
}

/* False if the access is not allowed, or is one for the daemon to check. */
static bool locate(const struct destination *destination, const struct key_access *remote,
		   uint64_t *address)
{
	struct key_grant grant;

	if (key_resolve(destination->keys, remote, &grant, address) != KEY_OK)
		return false;
	/* The mem_fd ignores protections, and nobody checked these pages at registration. */
	return !(grant.flags & IBV_ACCESS_ON_DEMAND);
}

static bool still_allowed(const struct attempt *attempt, const struct key_access *remote,
			  uint64_t address)
{
	const struct destination *destination = attempt->destination;
	uint64_t again;

	if (attempt->claim && destination->cq.ring.shared->tail != attempt->claim->tail)
		return false;
	return destination_is_open(destination) && locate(destination, remote, &again) &&
	       again == address;
}

/* With the peer's lock held, as for the next. */
static void seek(struct peer *peer, uint64_t position)
{
	if (peer->position != position)
		peer->position = syscall(SYS_lseek, peer->mem_fd.fd, position, SEEK_SET);
}

static bool write_pieces(struct peer *peer, uint64_t position, const struct iovec *pieces,
			 unsigned int count, size_t length)
{
	long written;

	if (peer->position != position)
		return false;
	written = count == 1 ? syscall(SYS_write, peer->mem_fd.fd, pieces->iov_base, length)
			     : syscall(SYS_writev, peer->mem_fd.fd, pieces, count);
	peer->position = written == (long)length ? position + length : POSITION_UNKNOWN;
	return written == (long)length;
}

/* Appends the pieces of the buffers that make up `length` bytes from `offset`. */
static unsigned int slice(const struct attempt *attempt, size_t offset, size_t length,
			  struct iovec *pieces)
{
	unsigned int count = 0;

	for (const struct iovec *buffer = attempt->buffers; length; buffer++) {
		size_t skipped = MIN(offset, buffer->iov_len);
		size_t taken = MIN(length, buffer->iov_len - skipped);

		if (taken)
			pieces[count++] =
				(struct iovec){ (uint8_t *)buffer->iov_base + skipped, taken };
		offset -= skipped;
		length -= taken;
	}
	return count;
}

bool shortcut_read(struct attempt *attempt, const struct key_access *remote)
{
	struct destination *destination = attempt->destination;
	uint64_t address;

	if (!destination_has_mem_fd(attempt->qp, destination) ||
	    !locate(destination, remote, &address))
		return false;
	for (uint64_t done = 0; done < remote->length; done += MAX_COPY) {
		struct iovec pieces[MAX_PIECES];
		size_t length = MIN(remote->length - done, MAX_COPY);
		unsigned int count = slice(attempt, done, length, pieces);
		int mem_fd = destination->peer->mem_fd.fd;

		if ((count == 1 ? syscall(SYS_pread64, mem_fd, pieces->iov_base, length,
					  address + done)
				: syscall(SYS_preadv, mem_fd, pieces, count, address + done, 0)) !=
			    (long)length ||
		    !still_allowed(attempt, remote, address))
			return false;
	}
	return true;
}

/*
 * A word that is written twice in a row is likely a flag that someone waits for. Seeking back to it
 * now takes a system call out of the next write's latency.
 */
static void anticipate(struct peer *peer, uint64_t position)
{
	if (peer->last_write == position)
		seek(peer, position);
	peer->last_write = position;
}

bool shortcut_write(struct attempt *attempt, const struct key_access *remote, uint32_t offset)
{
	struct destination *destination = attempt->destination;
	struct peer *peer = destination->peer;
	unsigned int failures = 0;
	uint64_t done = 0;
	uint64_t address;

	if (!destination_has_mem_fd(attempt->qp, destination) ||
	    !locate(destination, remote, &address))
		return false;
	while (done < remote->length && failures < MAX_POISONINGS) {
		struct iovec pieces[MAX_PIECES];
		size_t length = MIN(remote->length - done, MAX_COPY);
		size_t tail = 0;
		unsigned int count;
		bool allowed, copied;

		/* Programs poll on a WRITE's last bytes, so its last word is a piece of its own. */
		if (remote->rights == IBV_ACCESS_REMOTE_WRITE && done + length == remote->length)
			tail = MIN(length, (address + remote->length - 1) % 8 + 1);
		count = slice(attempt, offset + done, length - tail, pieces);
		count += slice(attempt, offset + done + length - tail, tail, pieces + count);
		pthread_mutex_lock(&peer->lock);
		seek(peer, address + done);
		allowed = still_allowed(attempt, remote, address);
		copied = allowed && write_pieces(peer, address + done, pieces, count, length);
		if (copied && attempt->wqe->opcode == IBV_WR_RDMA_WRITE)
			anticipate(peer, address + done);
		pthread_mutex_unlock(&peer->lock);
		if (!allowed)
			return false;
		done += copied ? length : 0;
		failures = copied ? 0 : failures + 1;
	}
	return done == remote->length;
}

bool shortcut_may_merge(const struct destination *destination, uint32_t rkey)
{
	struct key_grant grant;

	return key_load(destination->keys, rkey, &grant) &&
	       (grant.flags & IBV_ACCESS_RELAXED_ORDERING);
}

/*
 * With the atomic's lock taken. Only the write has an effect, and one that fails has changed
 * nothing, so the engine may start anew. The lock is checked between the seek and the write, like a
 * key.
 */
static bool apply(const struct attempt *attempt, const struct key_access *remote, uint64_t address,
		  const _Atomic uint32_t *lock, uint64_t *original)
{
	const struct destination *destination = attempt->destination;
	const struct send_wqe *wqe = attempt->wqe;
	bool adds = wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	uint64_t value;

	if (syscall(SYS_pread64, destination->peer->mem_fd.fd, original, sizeof(value), address) !=
	    sizeof(value))
		return false;
	seek(destination->peer, address);
	if (!still_allowed(attempt, remote, address) || *lock != attempt->qp->poster)
		return false;
	if (!adds && *original != wqe->remote.compare_add)
		return true;
	value = adds ? *original + wqe->remote.compare_add : wqe->remote.swap;
	return write_pieces(destination->peer, address, &(struct iovec){ &value, sizeof(value) }, 1,
			    sizeof(value));
}

enum post_result shortcut_atomic(struct attempt *attempt, const struct key_access *remote)
{
	struct destination *destination = attempt->destination;
	uint32_t holder = 0;
	_Atomic uint32_t *lock;
	uint64_t address, original;
	const uint8_t *from = (const uint8_t *)&original;
	bool done;

	if (attempt->on_demand || !destination_has_mem_fd(attempt->qp, destination) ||
	    !locate(destination, remote, &address) || address % 8)
		return POST_NEEDS_ENGINE;
	lock = atomic_lock_for(destination->locks, address);
	/*
	 * Orders our read of the word after the last holder's write: pairs with its unlock, below.
	 */
	if (!atomic_compare_exchange_strong(lock, &holder, attempt->qp->poster))
		return POST_BUSY;
	pthread_mutex_lock(&destination->peer->lock);
	done = apply(attempt, remote, address, lock, &original);
	pthread_mutex_unlock(&destination->peer->lock);
	holder = attempt->qp->poster;
	atomic_compare_exchange_strong(lock, &holder, 0);
	if (!done)
		return POST_NEEDS_ENGINE;
	for (unsigned int i = 0; i < attempt->count; i++) {
		memcpy(attempt->buffers[i].iov_base, from, attempt->buffers[i].iov_len);
		from += attempt->buffers[i].iov_len;
	}
	return POST_DELIVERED;
}
