/* Memory of each kind that a program can register. */
#pragma once

#include <stddef.h>

enum memory_kind {
	MEMORY_PRIVATE,
	MEMORY_MEMFD,
	MEMORY_NAMED, /* in /dev/shm, with its descriptor closed */
	MEMORY_SYSTEM_V,
	MEMORY_NAMELESS, /* shared and anonymous */
};

struct memory {
	unsigned char *bytes;
	size_t size;
	int fd; /* a memfd's, or -1 */
	char name[32];
};

/* Zeroed. A file's mapping does not begin at its start. */
struct memory memory_new(enum memory_kind kind, size_t size);
void memory_free(struct memory *memory);
int other_mappings_of(const void *address);
