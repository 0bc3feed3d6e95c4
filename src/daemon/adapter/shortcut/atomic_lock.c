#include "daemon/adapter/shortcut/atomic_lock.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/shortcut/poster.h"

/* A running poster holds the lock for three system calls. */
#define LONGEST_SPIN (20 * MICROSECOND)

/*
 * A holder checks that it has the lock between its seek and its write. We take the lock and then
 * poison its mem_fd, so either that check or the write fails. The exchange orders our read of the
 * word after the last holder's write, and pairs with the unlock in shortcut_atomic().
 */
_Atomic uint32_t *atomic_lock_take(struct adapter *adapter, uint64_t address)
{
	_Atomic uint32_t *lock =
		atomic_lock_for((struct atomic_locks *)adapter->locks->base, address);
	uint64_t end = *lock ? adapter_clock() + LONGEST_SPIN : 0;
	const struct poster *holder;

	while (end && *lock && adapter_clock() < end)
		cpu_relax();
	holder = poster_find(adapter->all->posters, atomic_exchange(lock, POSTER_DAEMON));
	if (holder && holder->qp)
		gates_poison(holder->qp);
	return lock;
}
