#include "ipc/mark.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

/*
 * From the lowest bit: job, is_operator, host, fabric, and two bits that no real limit has.
 * testing/pytest_weft/sweep.py reads the host too.
 */
enum {
	HOST_BITS = 13,
	OPERATOR_SHIFT = MARK_JOB_BITS,
	HOST_SHIFT = OPERATOR_SHIFT + 1,
	FABRIC_SHIFT = HOST_SHIFT + HOST_BITS,
	TAG_SHIFT = FABRIC_SHIFT + MARK_FABRIC_BITS,
	TAG = 1,
};

static uint32_t field(uint64_t limit, unsigned int shift, unsigned int bits)
{
	return (limit >> shift) & ((1U << bits) - 1);
}

struct mark mark_decode(uint64_t limit)
{
	if (limit >> TAG_SHIFT != TAG)
		return (struct mark){ 0 };
	return (struct mark){ field(limit, FABRIC_SHIFT, MARK_FABRIC_BITS),
			      field(limit, HOST_SHIFT, HOST_BITS), field(limit, OPERATOR_SHIFT, 1),
			      field(limit, 0, MARK_JOB_BITS) };
}

static uint64_t encode(struct mark mark)
{
	return (uint64_t)TAG << TAG_SHIFT | (uint64_t)mark.fabric << FABRIC_SHIFT |
	       (uint64_t)mark.host << HOST_SHIFT | (uint64_t)mark.is_operator << OPERATOR_SHIFT |
	       mark.job;
}

struct mark mark_get(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_LOCKS, &limit);
	return mark_decode(limit.rlim_cur);
}

int mark_set(struct mark mark)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_LOCKS, &limit))
		return -errno;
	limit.rlim_cur = mark.fabric ? encode(mark) : limit.rlim_max;
	return setrlimit(RLIMIT_LOCKS, &limit) ? -errno : 0;
}

/* Without Yama the call fails, and is not needed. */
void mark_admit_warden(const char *ptracer)
{
	int cause = errno;

	if (*ptracer)
		prctl(PR_SET_PTRACER, strtoul(ptracer, NULL, 10), 0, 0, 0);
	errno = cause;
}
