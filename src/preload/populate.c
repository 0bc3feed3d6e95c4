#include "preload/populate.h"

#include <errno.h>
#include <stdint.h>

#include "preload/libc.h"

bool populate(const void *start, size_t length, bool write)
{
	size_t before = (uintptr_t)start % getpagesize();
	int cause = errno;
	bool done = !NEXT(madvise)((char *)start - before, before + length,
				   write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);

	errno = cause;
	return done;
}
