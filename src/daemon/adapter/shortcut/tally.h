/* Posters never touch PSNs or counters. They keep a tally in the gate for the daemon to harvest. */
#pragma once

#include "daemon/adapter/shortcut/gate.h"

/* Adds what is new in the tally to the PSNs of both QPs, and to the ports' counters. */
void gate_harvest(struct gate *gate);
