/* What rdma_cm tells the event log and `weft status`. */
#pragma once

#include "daemon/ucma/call.h"

/* Logs that something which the id tried has failed. */
void ucma_log(const struct ucma_id *id, const char *cause, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
/* Logs that a command has failed. `name` is librdmacm's for it. */
void ucma_log_refusal(const struct ucma_call *call, const char *name, int error);
/* Logs the event, if it means failure. */
void ucma_log_event(const struct ucma_id *id, enum rdma_cm_event_type type, int status);
void ucma_on_refused(void *context, const struct cm_path *sender, const char *reason);
void ucma_host_status(struct host *host, json_t *status);
