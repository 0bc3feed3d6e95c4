/*
 * A census finds the processes that an order is about. A process's mark decides, if it is this
 * fabric's and not the operator's; otherwise its parent does. Those that the order spares are left
 * out, and so are those under WEFT_OFF.
 */
#pragma once

#include "proc/resident.h"

/* The order must outlast it. */
struct census *census_new(const struct order *order);
void census_free(struct census *census);

/*
 * Gives each such process, parents first, and then those that have been born since the census
 * began. NULL once it has caught up with those.
 */
const struct resident *census_next(struct census *census);
