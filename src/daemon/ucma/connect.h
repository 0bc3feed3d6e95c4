/* Connections: between the program's commands and events on one side, and the CM on the other. */
#pragma once

#include "daemon/ucma/call.h"

int ucma_connect(const struct ucma_call *call);
int ucma_accept(const struct ucma_call *call);
int ucma_reject(const struct ucma_call *call);
int ucma_disconnect(const struct ucma_call *call);
int ucma_notify(const struct ucma_call *call);

/* As in struct cm_callbacks. The context is a struct ucma_port. */
int ucma_on_request(void *context, struct cm_id *connection, const struct cm_message *message);
void ucma_on_event(void *context, struct cm_id *connection, enum rdma_cm_event_type type,
		   int status, const struct cm_message *message);
