/*
 * Programs that dlopen() libibverbs get our verbs from dlsym() and dlvsym(). The entry points are
 * in dlsym_entry.S, and ask here where to jump.
 *
 * A sanitizer's runtime looks up symbols before anything is initialised, itself included. So this
 * file calls no libc function and is not instrumented.
 */
#include "preload/hooks/dlsym.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

enum {
	VERSION_HIDDEN = 0x8000
};

void *choose_dlsym(void *handle, const char *name);
void *choose_dlvsym(void *handle, const char *name);

static void *(*volatile real_dlsym)(void *handle, const char *name);
static void *(*volatile real_dlvsym)(void *handle, const char *name, const char *version);

/* What follows the prefix, or NULL if the text does not start with it. */
static EARLY const char *after(const char *text, const char *prefix)
{
	for (; *prefix; text++, prefix++)
		if (*text != *prefix)
			return NULL;
	return text;
}

static EARLY const void *dynamic_entry(const struct link_map *object, ElfW(Sxword) tag)
{
	for (const ElfW(Dyn) *entry = object->l_ld; entry->d_tag != DT_NULL; entry++) {
		ElfW(Addr) address = entry->d_un.d_ptr;

		/* The loader has relocated these, except where they are read-only: the vDSO. */
		if (entry->d_tag == tag)
			return (void *)(address < object->l_addr ? object->l_addr + address
								 : address);
	}
	return NULL;
}

EARLY void *lookup_in(const struct link_map *object, const char *name)
{
	const uint32_t *table = dynamic_entry(object, DT_GNU_HASH);
	const ElfW(Sym) *symbols = dynamic_entry(object, DT_SYMTAB);
	const ElfW(Half) *versions = dynamic_entry(object, DT_VERSYM);
	const char *names = dynamic_entry(object, DT_STRTAB);
	uint32_t hash = 5381;

	if (!table || !table[0])
		return NULL;
	for (const char *c = name; *c; c++)
		hash = hash * 33 + (unsigned char)*c;

	/*
	 * Bucket count, first hashed symbol, Bloom filter size and shift; filter, buckets, chains.
	 */
	const uint32_t *buckets = table + 4 + table[2] * (sizeof(ElfW(Addr)) / 4);
	const uint32_t *chains = buckets + table[0];

	for (uint32_t i = buckets[hash % table[0]]; i; i = chains[i - table[1]] & 1 ? 0 : i + 1) {
		const char *rest = after(names + symbols[i].st_name, name);

		if (rest && !*rest && symbols[i].st_shndx != SHN_UNDEF &&
		    !(versions && versions[i] & VERSION_HIDDEN))
			return (void *)(object->l_addr + symbols[i].st_value);
	}
	return NULL;
}

EARLY const struct link_map *this_library(void)
{
	const struct link_map *object = _r_debug.r_map;

	while (object->l_ld != _DYNAMIC)
		object = object->l_next;
	return object;
}

EARLY void *find_next(const char *name)
{
	void *found = NULL;

	for (const struct link_map *object = this_library()->l_next; object && !found;
	     object = object->l_next)
		found = lookup_in(object, name);
	return found;
}

static EARLY bool is_verb(const char *name)
{
	return after(name, "ibv_") || after(name, "_ibv_");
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
