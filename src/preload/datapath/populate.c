#include "preload/datapath/populate.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void populate(void *start, size_t length)
{
	size_t before = (uintptr_t)start % getpagesize();
	int cause = errno;

	syscall(SYS_madvise, (uintptr_t)start - before, before + length, MADV_POPULATE_WRITE);
	errno = cause;
}
