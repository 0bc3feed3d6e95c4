/* The ports/ directory of an adapter. */
#pragma once

#include "daemon/sysfs/files.h"

/* All but its counters. Returns the port's directory. */
struct place put_port(const struct port *port);
void put_counters(const struct port *port);
