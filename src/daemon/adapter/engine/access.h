/* The engine's callbacks for memory. Whatever the shortcut has deferred lands before each. */
#pragma once

#include "transport/transport.h"

int access_check(struct transport *transport, const struct memory_ref *ref);
int access_read(struct transport *transport, const struct memory_ref *ref, void *to);
int access_write(struct transport *transport, const struct memory_ref *ref, const void *from);
int access_atomic(struct transport *transport, const struct memory_ref *ref,
		  const uint64_t *compare, uint64_t swap_add, uint64_t *original);
int access_flush(struct transport *transport, bool ends_write);
enum ibv_wc_status access_local_operation(struct transport *transport, const struct send_wqe *wqe);
int access_invalidate(struct transport *transport, uint32_t rkey);

/*
 * Whether the bytes are in the buffer that the engine last read into. Queued packets and waiting
 * writes borrow such bytes and do not copy them. That is safe because access_read() has the packets
 * copied and the writes landed before it fills the buffer again.
 */
static inline bool access_lends(const struct transport *transport, const void *bytes)
{
	return (uintptr_t)bytes - (uintptr_t)transport->shared->scratch < TRANSPORT_BURST;
}
