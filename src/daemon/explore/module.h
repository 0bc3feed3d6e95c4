/* What `weft explore` needs of the daemon: a run's fault points, and whether the run is stuck. */
#pragma once

#include "daemon/model/module.h"

/* It must come before the faults in the list of modules, or it would miss the calls that fail. */
extern const struct module explore_module;
