/* The libraries whose code a user did not write, and does not want named as the place of a call. */
#pragma once

#include <stdbool.h>
#include <string.h>

/* rdma-core's, weft's own, the sanitizers', and libc, which starts librdmacm's threads. */
static inline bool library_carries_calls(const char *path)
{
	static const char *const names[] = {
		"libibverbs.so", "librdmacm.so",       "libibumad.so",
		"libibmad.so",	 "libweft-preload.so", "libasan.so",
		"libtsan.so",	 "libclang_rt.",       "libc.so",
	};
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;

	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
		if (!strncmp(name, names[i], strlen(names[i])))
			return true;
	return false;
}
