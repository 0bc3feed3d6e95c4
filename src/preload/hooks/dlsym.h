/* Symbols of loaded libraries, found without the loader and without our own dlsym(). */
#pragma once

#include <link.h>

/* The default version of a function that the object itself defines, or NULL. */
void *lookup_in(const struct link_map *object, const char *name);
/* The same in the first library after this one that defines it, or NULL. */
void *find_next(const char *name);
/* The loader's record of this library. */
const struct link_map *this_library(void);
