/*
 * The daemon shares the open file of a mem_fd.
 *
 * To write, we seek, then check the key and the gate, then copy. To revoke, the daemon clears the
 * key or closes the gate, and then poisons the mem_fd (see MEM_FD_POISON). So a revocation that our
 * check missed has moved the position after our seek, however long ago that was, and the copy
 * fails. A read changes nothing in the peer, so it is checked afterwards.
 *
 * The fence before each copy orders it after our earlier ones, and after what the program did.
 *
 * The calls go by syscall(), as libc's are hooked and are cancellation points.
 */
#include "preload/datapath/by_mem_fd.h"

#include <sys/syscall.h>
#include <unistd.h>

bool read_by_mem_fd(struct transfer *transfer)
{
	int mem_fd = transfer->attempt->destination->peer->mem_fd.fd;

	while (transfer->done < transfer->length) {
		uint64_t position = transfer->address + transfer->done;
		struct iovec pieces[MAX_PIECES];
		size_t length;
		unsigned int count = transfer_next_pieces(transfer, pieces, &length);
		long read;

		fence_before_kernel_copy();
		read = count == 1 ? syscall(SYS_pread64, mem_fd, pieces->iov_base, length, position)
				  : syscall(SYS_preadv, mem_fd, pieces, count, position, 0);
		if (read != (long)length || !transfer_was_allowed(transfer))
			return false;
		transfer->done += length;
	}
	return true;
}

/* With the peer's lock held, as for the next two. */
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
	fence_before_kernel_copy();
	written = count == 1 ? syscall(SYS_write, peer->mem_fd.fd, pieces->iov_base, length)
			     : syscall(SYS_writev, peer->mem_fd.fd, pieces, count);
	peer->position = written == (long)length ? position + length : POSITION_UNKNOWN;
	return written == (long)length;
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

bool write_by_mem_fd(struct transfer *transfer)
{
	struct peer *peer = transfer->attempt->destination->peer;
	unsigned int tries = 0;

	while (transfer->done < transfer->length && tries++ < MAX_TRIES) {
		uint64_t position = transfer->address + transfer->done;
		struct iovec pieces[MAX_PIECES];
		size_t length;
		unsigned int count = transfer_next_pieces(transfer, pieces, &length);
		bool allowed, copied;

		pthread_mutex_lock(&peer->lock);
		seek(peer, position);
		visit_begin(peer->page);
		allowed = transfer_is_allowed(transfer);
		copied = allowed && write_pieces(peer, position, pieces, count, length);
		visit_end(peer->page);
		if (copied && transfer->tail)
			anticipate(peer, position);
		pthread_mutex_unlock(&peer->lock);
		if (!allowed)
			return false;
		if (copied) {
			transfer->done += length;
			tries = 0;
		}
	}
	return transfer->done == transfer->length;
}
