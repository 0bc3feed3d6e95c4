/* What a program has mapped, for the engine's checks of on-demand regions. */
#pragma once

#include "daemon/adapter/object.h"

/* As maps_reach(). */
uint64_t mappings_reach(struct adapter_client *owner, uint64_t address, uint64_t goal, bool write);
void mappings_close(struct adapter_client *owner);
