/* From the link to the socket. */
#pragma once

#include "daemon/wire/state.h"

void wire_send_start(struct wire *wire);
/* Sends what it can of the queue. */
void wire_send_stop(struct wire *wire);

/* As in struct link_gateway. */
void wire_send(struct link_gateway *gateway, const struct frame *frame);
bool wire_is_full(struct link_gateway *gateway);
