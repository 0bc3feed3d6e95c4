/*
 * Programs that dlopen() libibverbs get our verbs from dlsym() and dlvsym(). The entry points are
 * in dlsym_entry.S, and ask here where to jump.
 *
 * A sanitizer's runtime calls them very early, so this file keeps the rules of base/symbols.h.
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/symbols.h"

void *choose_dlsym(void *handle, const char *name);
void *choose_dlvsym(void *handle, const char *name);

static void *(*volatile real_dlsym)(void *handle, const char *name);
static void *(*volatile real_dlvsym)(void *handle, const char *name, const char *version);

static EARLY bool is_verb(const char *name)
{
	return name_after(name, "ibv_") || name_after(name, "_ibv_");
}

static EARLY void *prefer_ours(const char *name, void *stock)
{
	void *ours = stock ? lookup_in(this_library(), name) : NULL;

	return ours ? ours : stock;
}

static EARLY void *dlsym_verb(void *handle, const char *name)
{
	return prefer_ours(name, real_dlsym(handle, name));
}

static EARLY void *dlvsym_verb(void *handle, const char *name, const char *version)
{
	return prefer_ours(name, real_dlvsym(handle, name, version));
}

/* A search in load order meets this library by itself, unless it asks for a version. */
EARLY void *choose_dlsym(void *handle, const char *name)
{
	if (!real_dlsym)
		real_dlsym = find_next("dlsym");
	return handle != RTLD_NEXT && handle != RTLD_DEFAULT && is_verb(name) ? dlsym_verb
									      : real_dlsym;
}

EARLY void *choose_dlvsym(void *handle, const char *name)
{
	if (!real_dlvsym)
		real_dlvsym = find_next("dlvsym");
	return is_verb(name) ? dlvsym_verb : real_dlvsym;
}
