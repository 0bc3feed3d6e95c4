/*
 * A peer's disconnect that would overtake its last message.
 *
 * Programs such as libfabric's rxm poll their CQ, then read rdma_cm events, and on DISCONNECTED
 * destroy the QP with whatever its CQ still holds. On hardware those two steps are microseconds
 * apart, too little for a peer to send and then disconnect. On a busy machine the process can lose
 * its CPU between them for long enough. So the event is held while the QP has unpolled completions
 * and the process is waiting for a CPU, as if the network had been slow.
 */
#pragma once

#include "daemon/ucma/state.h"

void ucma_disconnects_init(struct ucma_file *file);
void ucma_disconnects_clear(struct ucma_file *file);
/* Queues the DISCONNECTED event for a DREQ that has come. */
void ucma_peer_disconnected(struct ucma_id *id);
