/* From the sockets to the link. */
#pragma once

#include "daemon/wire/state.h"

void wire_receive_start(struct wire *wire);
void wire_receive_stop(struct wire *wire);

/* As in struct link_gateway. Each multicast group has a socket of its own. */
int wire_join(struct link_gateway *gateway, const struct gid *group);
void wire_leave(struct link_gateway *gateway, const struct gid *group);
