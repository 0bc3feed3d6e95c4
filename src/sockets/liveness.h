/* Fails the connections to a host that libweft-watch finds down. */
#pragma once

struct rdma_cm_id;

int liveness_add(struct rdma_cm_id *id);
void liveness_remove(struct rdma_cm_id *id);
/* For the service thread, when the watch is readable. */
void liveness_take_events(void);
void liveness_after_fork(void);
