/* The engine's side of the locks by which posters keep their atomics apart; see ipc/pages.h. */
#pragma once

#include "daemon/adapter/objects/adapter.h"

/* Takes the lock for an address, from a poster if need be. Store 0 in the result to unlock. */
_Atomic uint32_t *atomic_lock_take(struct adapter *adapter, uint64_t address);
