/* Memory to share with programs: a sealed memfd, so that none can shrink it under the daemon. */
#pragma once

#include <stddef.h>

/*
 * Returns the descriptor, with the daemon's mapping in `base`, or a negative errno, which errno
 * has too.
 */
int shared_file_new(const char *name, size_t size, void **base);
