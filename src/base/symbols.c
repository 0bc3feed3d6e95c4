#include "base/symbols.h"

#include <stddef.h>

enum {
	VERSION_HIDDEN = 0x8000
};

EARLY const char *name_after(const char *text, const char *prefix)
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
		const char *rest = name_after(names + symbols[i].st_name, name);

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

EARLY void *find_stand_in(const struct stand_in *list, const char *name)
{
	for (; list->name; list++) {
		const char *rest = name_after(name, list->name);

		if (rest && !*rest)
			return list->function;
	}
	return NULL;
}
