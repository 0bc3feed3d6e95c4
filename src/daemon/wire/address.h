/* IP addresses, the GIDs that stand for them, and the interface that has ours. */
#pragma once

#include "daemon/wire/state.h"

/* Sets `local` and `interface` from an address or the name of an interface. */
bool wire_find_local(struct wire *wire, const char *text, GString *error);
struct gid wire_gid(const union wire_address *address);
/* UDP port 4791 at a GID that is of the local address's family. */
union wire_address wire_peer(const struct wire *wire, const struct gid *gid);
/* Whether the GID stands for an address of the local address's family. */
bool wire_has_family_of(const struct wire *wire, const struct gid *gid);
const char *wire_format(const union wire_address *address, char text[INET6_ADDRSTRLEN]);
