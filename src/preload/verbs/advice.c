/* --check: advice that takes a region's pages away, or its mark. See diagnose/check_mappings.c. */
#include "preload/libc.h"
#include "preload/objects/process.h"

/* Newer than the headers of some systems. */
enum {
	ADVICE_DONTNEED_LOCKED = 24
};

/* An allocator may be calling with its locks held, so the site is passed on unexamined. */
static void tell_of_discarding(struct process *process, void *start, size_t length, int advice,
			       uintptr_t site)
{
	int cause = errno;
	struct call call;

	call_init(&call, VERBS_DISCARDED, NO_OBJECT, 0);
	call.request.discarded = (struct discarded_pages){
		.start = (uintptr_t)start,
		.end = (uintptr_t)start + ((length + getpagesize() - 1) & -(size_t)getpagesize()),
		.site = site,
		.shared_too = advice == MADV_REMOVE,
	};
	call_daemon(process, &call);
	errno = cause;
}

EXPORT int madvise(void *start, size_t length, int advice)
{
	struct process *process = process_if_checked();
	struct call call;
	int result;

	/* The two differ only in reading ahead. As before any marking, the daemon looks first. */
	if (process && advice == MADV_NORMAL) {
		call_init(&call, VERBS_SCAN, NO_OBJECT, 0);
		call_daemon(process, &call);
		advice = MADV_RANDOM;
	}
	result = NEXT(madvise)(start, length, advice);
	if (process && !result &&
	    (advice == MADV_DONTNEED || advice == ADVICE_DONTNEED_LOCKED || advice == MADV_REMOVE))
		tell_of_discarding(process, start, length, advice, CALL_SITE);
	return result;
}

/* libc's does not come through madvise(). It ignores POSIX_MADV_DONTNEED. */
EXPORT int posix_madvise(void *start, size_t length, int advice)
{
	int cause = errno;
	int error;

	if (advice != POSIX_MADV_NORMAL || !process_if_checked())
		return NEXT(posix_madvise)(start, length, advice);
	error = madvise(start, length, MADV_NORMAL) ? errno : 0;
	errno = cause;
	return error;
}
