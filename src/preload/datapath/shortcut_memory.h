/* The shortcut's way into a peer's memory. On failure the request needs the engine. */
#pragma once

#include "preload/datapath/attempt.h"

/*
 * Comes before any access through the mem_fd: has the daemon land the payloads that wait in the
 * peer's CQs. False if only the engine can reach its memory now.
 */
bool shortcut_await_landing(struct attempt *attempt);
/* The peer's memory is wanted for more than SENDs, so deferring those would not pay for a while. */
void shortcut_discourage_deferral(const struct destination *destination);
bool shortcut_read(struct attempt *attempt, const struct key_access *remote);
/* Copies from the buffers, from `offset` on. */
bool shortcut_write(struct attempt *attempt, const struct key_access *remote, uint32_t offset);
/* Whether WRITEs to a region may land in any order. */
bool shortcut_may_merge(const struct destination *destination, uint32_t rkey);
enum post_result shortcut_atomic(struct attempt *attempt, const struct key_access *remote);
