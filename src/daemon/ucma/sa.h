/* Questions to the subnet administrator. */
#pragma once

#include "daemon/ucma/state.h"

struct ucma_sa_request {
	uint8_t method;
	uint16_t attribute;
	uint64_t components;
	const void *record;
	size_t size;
	uint32_t timeout_ms;
};

int ucma_sa_start(struct ucma_port *port);
/* `query` is NULL if the answer is of no interest. */
void ucma_sa_send(struct ucma_port *port, const struct ucma_sa_request *request,
		  struct ucma_sa_query *query);
void ucma_sa_cancel(struct ucma_sa_query *query);
