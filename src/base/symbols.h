/*
 * For a preloaded library: the symbols of the loaded libraries, found without the loader.
 *
 * A sanitizer's runtime looks up symbols before anything is initialised, itself included. So these
 * functions call none of libc's and are not instrumented.
 */
#pragma once

#include <link.h>

#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

/* What follows the prefix, or NULL if the text does not start with it. */
const char *name_after(const char *text, const char *prefix);

/* The loader's record of this library. */
const struct link_map *this_library(void);
/* The default version of a function that the object itself defines, or NULL. */
void *lookup_in(const struct link_map *object, const char *name);
/*
 * The same in the first library after this one that defines it, or NULL. Before glibc 2.36,
 * dlsym(RTLD_NEXT) gives the oldest version instead, such as a realpath() that cannot allocate.
 * A search that finds nothing has read every library, so no other thread may be unloading one.
 */
void *find_next(const char *name);

/* For a function that is newer than the glibc that the program runs with. */
struct stand_in {
	const char *name;
	void *function;
};

/* The list ends with a NULL name. Returns NULL if it lacks this one. */
void *find_stand_in(const struct stand_in *list, const char *name);
