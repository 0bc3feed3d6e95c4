/* Asking the selected fabric about one host, once or until something has changed. */
#pragma once

#include <glib.h>
#include <jansson.h>

/*
 * The host's object in `weft status --json`, by its name or one of its addresses, and
 * "own_network". If there is no
 * such host the object has only an "error", and "unknown". NULL if the fabric is not running.
 */
json_t *host_status(const char *host);

/* How long to sleep, in microseconds, between two looks at what has been awaited since `start`. */
gint64 pause_between_looks(gint64 start);
