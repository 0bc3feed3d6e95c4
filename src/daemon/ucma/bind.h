/* Port spaces: which id has which address and port. They are apart from the machine's sockets. */
#pragma once

#include "daemon/ucma/call.h"

/* Binds to the device, with the P_Key and source GID that go with the id's source address. */
void ucma_bind_to_device(struct ucma_id *id, struct port *port);
int ucma_bind(struct ucma_id *id, const union ucma_address *address);
void ucma_unbind(struct ucma_id *id);
/* The id's Q_Key. Unless a peer has given it one, that follows from its port space. */
uint32_t ucma_qkey(struct ucma_id *id);
uint64_t ucma_service_id(const struct ucma_id *id, const union ucma_address *address);

int ucma_bind_ip(const struct ucma_call *call);
int ucma_bind_address(const struct ucma_call *call);
int ucma_listen(const struct ucma_call *call);
