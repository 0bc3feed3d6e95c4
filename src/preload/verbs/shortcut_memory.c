/*
 * The shortcut's way into a peer's memory: its handle. We seek, then check, then copy. The daemon
 * revokes and then moves the position, which waits out a copy in progress and fails a later one.
 * The calls go by syscall(), as libc's are hooked and are cancellation points.
 */
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/verbs/shortcut.h"

enum {
	MAX_COPY = 1 << 20, /* the daemon may have to wait for one */
	MAX_POISONINGS = 4, /* those meant for other requests fail ours too */
};

/* False if the access is not allowed, or is one for the daemon to check. */
static bool locate(const struct route *route, const struct key_access *remote, uint64_t *address)
{
	struct key_grant grant;

	if (key_check(route->peer->keys, remote, &grant) != KEY_OK)
		return false;
	*address = key_translate(&grant, remote->iova);
	/* The handle ignores protections, and nobody checked these pages at registration. */
	return !(grant.flags & IBV_ACCESS_ON_DEMAND);
}

/* With the peer's lock held. The next call on the handle is allowed if this returns true. */
static bool seek(const struct route *route, const struct key_access *remote, uint64_t address,
		 uint64_t offset)
{
	uint64_t again;

	return syscall(SYS_lseek, route->peer->handle.fd, address + offset, SEEK_SET) >= 0 &&
	       route_is_open(route) && locate(route, remote, &again) && again == address;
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

static long copy(int handle, bool reads, const struct iovec *pieces, unsigned int count)
{
	if (count == 1)
		return syscall(reads ? SYS_read : SYS_write, handle, pieces->iov_base,
			       pieces->iov_len);
	return syscall(reads ? SYS_readv : SYS_writev, handle, pieces, count);
}

bool shortcut_transfer(struct attempt *attempt, struct key_access remote, uint32_t offset)
{
	struct route *route = attempt->route;
	bool reads = remote.rights == IBV_ACCESS_REMOTE_READ;
	unsigned int failures = 0;
	uint64_t done = 0;
	uint64_t address;

	if (!route_has_handle(attempt->qp, route) || !locate(route, &remote, &address))
		return false;
	while (done < remote.length && failures < MAX_POISONINGS) {
		struct iovec pieces[LIMIT_SGE + sizeof(uint64_t)];
		size_t length = MIN(remote.length - done, MAX_COPY);
		size_t tail = 0;
		unsigned int count;
		bool allowed, copied;

		/* Programs poll on a WRITE's last bytes, so its last word is a piece of its own. */
		if (remote.rights == IBV_ACCESS_REMOTE_WRITE && done + length == remote.length)
			tail = MIN(length, (address + remote.length - 1) % 8 + 1);
		count = slice(attempt, offset + done, length - tail, pieces);
		count += slice(attempt, offset + done + length - tail, tail, pieces + count);
		pthread_mutex_lock(&route->peer->lock);
		allowed = seek(route, &remote, address, done);
		copied = allowed &&
			 copy(route->peer->handle.fd, reads, pieces, count) == (long)length;
		pthread_mutex_unlock(&route->peer->lock);
		if (!allowed)
			return false;
		done += copied ? length : 0;
		failures = copied ? 0 : failures + 1;
	}
	return done == remote.length;
}

/* The write is the commit. One that fails has changed nothing, so the engine may start anew. */
static bool apply(const struct attempt *attempt, const struct key_access *remote, uint64_t address,
		  const _Atomic uint32_t *lock, uint64_t *original)
{
	const struct route *route = attempt->route;
	const struct send_wqe *wqe = attempt->wqe;
	bool adds = wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	int handle = route->peer->handle.fd;
	uint64_t value;

	if (syscall(SYS_pread64, handle, original, sizeof(*original), address) !=
		    sizeof(*original) ||
	    !seek(route, remote, address, 0) || *lock != attempt->qp->poster)
		return false;
	if (!adds && *original != wqe->remote.compare_add)
		return true;
	value = adds ? *original + wqe->remote.compare_add : wqe->remote.swap;
	return syscall(SYS_write, handle, &value, sizeof(value)) == sizeof(value);
}

enum outcome shortcut_atomic(struct attempt *attempt, const struct key_access *remote)
{
	struct route *route = attempt->route;
	uint32_t holder = 0;
	_Atomic uint32_t *lock;
	uint64_t address, original;
	const uint8_t *from = (const uint8_t *)&original;
	bool done;

	if (attempt->on_demand || !route_has_handle(attempt->qp, route) ||
	    !locate(route, remote, &address) || address % 8)
		return OUTCOME_GIVE_UP;
	lock = atomic_lock_for(route->peer->locks, address);
	if (!atomic_compare_exchange_strong(lock, &holder, attempt->qp->poster))
		return OUTCOME_WAIT;
	pthread_mutex_lock(&route->peer->lock);
	done = apply(attempt, remote, address, lock, &original);
	pthread_mutex_unlock(&route->peer->lock);
	holder = attempt->qp->poster;
	atomic_compare_exchange_strong(lock, &holder, 0);
	if (!done)
		return OUTCOME_GIVE_UP;
	for (unsigned int i = 0; i < attempt->count; i++) {
		memcpy(attempt->buffers[i].iov_base, from, attempt->buffers[i].iov_len);
		from += attempt->buffers[i].iov_len;
	}
	return OUTCOME_DONE;
}
