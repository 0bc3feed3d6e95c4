/* Source lines, from the debugging information of programs on disk. */
#pragma once

#include <jansson.h>

/* Rewrites each of an entry's "sites" in its text as FILE:LINE, or failing that as a function. */
void source_resolve(json_t *entry);
