/* What the device takes of a process's address space, and of its allowance of locked memory. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/rig.h"

/* A figure of /proc/self/status, in KiB. */
static long status_of(const char *name)
{
	FILE *file = fopen("/proc/self/status", "r");
	char line[256];

	while (fgets(line, sizeof(line), file) && strncmp(line, name, strlen(name)) != 0)
		;
	fclose(file);
	return strtol(line + strlen(name), NULL, 10);
}

static void small_cqs_are_small(void **state)
{
	enum {
		CQS = 2000
	};
	static struct ibv_cq *cqs[CQS];
	struct pair *pair = connected(state, IBV_QPT_RC);
	long before = status_of("VmSize:");

	for (int i = 0; i < CQS; i++)
		assert_non_null(cqs[i] = ibv_create_cq(pair->a.context, 16, NULL, NULL, 0));
	assert_in_range(status_of("VmSize:") - before, 0, CQS * 64);
	for (int i = 0; i < CQS; i++)
		assert_int_equal(ibv_destroy_cq(cqs[i]), 0);
}

/* The least that lets this program lock its own memory, so that the device's cannot fit too. */
static void allow_locking_what_is_mapped(long kib)
{
	struct rlimit limit;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	limit.rlim_cur = (rlim_t)kib << 10 < limit.rlim_max ? (rlim_t)kib << 10 : limit.rlim_max;
	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
}

static int lock_memory(bool before_opening)
{
	struct ibv_context *context;
	struct ibv_cq *cq;
	struct ibv_wc wc;
	long own;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	ibv_free_device_list(ibv_get_device_list(NULL));
	own = status_of("VmSize:");
	allow_locking_what_is_mapped(own + 1024);
	assert_false(before_opening && mlockall(MCL_CURRENT | MCL_FUTURE));
	context = open_device();
	cq = ibv_create_cq(context, 1000, NULL, NULL, 0);
	assert_false(!before_opening && mlockall(MCL_CURRENT | MCL_FUTURE));
	assert_true(cq && ibv_create_cq(context, 500000, NULL, NULL, 0));
	assert_int_equal(ibv_poll_cq(cq, 1, &wc), 0);
	assert_in_range(status_of("VmLck:"), own - 256, own + 1024);
	assert_in_range(status_of("VmRSS:"), own / 2, own + 1024);
	assert_true(mmap(NULL, 64 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
		    MAP_FAILED);
	allow_locking_what_is_mapped(64);
	assert_false(munlockall());
	assert_true(mlockall(MCL_CURRENT) && errno == ENOMEM && !status_of("VmLck:"));
	return 0;
}

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = { PAIR_TEST(small_cqs_are_small) };

	if (count > 1)
		return lock_memory(!strcmp(arguments[1], "mlockall-then-open"));
	return cmocka_run_group_tests(tests, NULL, NULL);
}
