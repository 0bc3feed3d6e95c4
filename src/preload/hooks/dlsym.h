/* Symbols of loaded libraries, found without the loader and without our own dlsym(). */
#pragma once

#include <link.h>

/* The default version of a function that the object itself defines, or NULL. */
void *lookup_in(const struct link_map *object, const char *name);
/* The loader's record of this library. */
const struct link_map *this_library(void);
