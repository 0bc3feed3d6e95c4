#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Makes the pages that hold these bytes exist, as a write or a read of each would, but with no
 * signal where that would fail. Returns whether it did, which it cannot before Linux 5.14.
 * Leaves errno alone.
 */
bool populate(const void *start, size_t length, bool write);
