#include "preload/hooks/unlocked.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "ipc/shm_ref.h"
#include "preload/libc.h"

/* Each lies at the end of its own mapping. A forked child has its parent's as well as its own. */
struct tables {
	struct tables *next;
	uintptr_t start;
};

static struct tables *_Atomic all_tables;

/* Under MCL_FUTURE a new mapping is locked, but one that has been unlocked stays so as it grows. */
static void *map(int fd, size_t size, int protection, int flags)
{
	size_t page = getpagesize();
	void *first = mmap(NULL, page, protection, flags, fd, 0);
	void *whole;

	if (first == MAP_FAILED)
		return NULL;
	syscall(SYS_munlock, first, page);
	whole = mremap(first, page, size, MREMAP_MAYMOVE);
	if (whole != MAP_FAILED)
		return whole;
	munmap(first, page);
	return NULL;
}

void *unlocked_map_segment(int fd, size_t size, int protection)
{
	return map(fd, size, protection, MAP_SHARED);
}

void *unlocked_map_tables(size_t size)
{
	uint8_t *start = map(-1, size + sizeof(struct tables), PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
	struct tables *tables;

	if (!start)
		return NULL;
	NEXT(madvise)(start, size + sizeof(*tables), MADV_NOHUGEPAGE);
	tables = (struct tables *)(start + size);
	*tables = (struct tables){ all_tables, (uintptr_t)start };
	/* Orders the entry before its listing, and pairs with the load in is_ours(). */
	while (!atomic_compare_exchange_weak(&all_tables, &tables->next, tables))
		;
	return start;
}

static bool is_ours(const char *line, uintptr_t start, uintptr_t end)
{
	for (const struct tables *tables = all_tables; tables; tables = tables->next)
		if (start < (uintptr_t)tables && tables->start < end)
			return true;
	return strstr(line, " /memfd:" SEGMENT_NAME " (deleted)\n");
}

/*
 * Only the first call can fail for the limit. The second makes the pages resident, and fails for
 * those that cannot be, such as guard pages; mlockall() ignores that too.
 */
static int lock_range(uintptr_t start, size_t size, bool populate)
{
	/* msync() tells whether the range has gone meanwhile, or is the kernel's own. */
	if (syscall(SYS_mlock2, start, size, MLOCK_ONFAULT))
		return syscall(SYS_msync, start, size, MS_ASYNC) ? 0 : ENOMEM;
	if (populate)
		syscall(SYS_mlock, start, size);
	return 0;
}

static int lock_the_programs_mappings(bool populate)
{
	FILE *maps = NEXT(fopen)("/proc/thread-self/maps", "rce");
	uintptr_t start, end;
	char *line = NULL;
	size_t size = 0;
	int error = 0;

	if (!maps)
		return ENOMEM;
	while (!error && getline(&line, &size, maps) > 0)
		if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR, &start, &end) == 2 &&
		    !is_ours(line, start, end))
			error = lock_range(start, end - start, populate);
	free(line);
	fclose(maps);
	return error;
}

EXPORT int mlockall(int flags)
{
	int error;

	if (!all_tables || !(flags & MCL_CURRENT))
		return NEXT(mlockall)(flags);
	/* This checks the flags and the permission, and locks nothing yet. */
	if (NEXT(mlockall)((flags & ~MCL_CURRENT) | MCL_FUTURE))
		return -1;
	if (!(flags & MCL_FUTURE))
		munlockall();
	error = lock_the_programs_mappings(!(flags & MCL_ONFAULT));
	if (!error)
		return 0;
	munlockall();
	errno = error;
	return -1;
}
