/* Opens UDP port 4791, as two sockets, and one more for each multicast group. */
#pragma once

#include "daemon/wire/state.h"

/* Sets the descriptors and `receive_buffer`. Even a failure may leave descriptors to close. */
bool wire_open_sockets(struct wire *wire, GString *error);
/* One that has joined the group on our interface, or a negative errno. */
int wire_open_group_socket(const struct wire *wire, const struct gid *group);
