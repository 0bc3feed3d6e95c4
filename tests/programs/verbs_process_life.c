/*
 * verbs_process_life KERNEL STEP...: takes the steps in order, and then checks that registration
 * and on-demand paging still work. KERNEL is `native`, or the Linux version to imitate.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/rig.h"

#define PROCMAP_QUERY_COMMAND 0xc0686611

static struct pair pair;
static char **steps;

static void refuse_call(uint32_t call, int argument, uint32_t value, int error)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, args) + argument * sizeof(uint64_t)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(*code), code };

	assert_false(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
		     prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

static void imitate(const char *kernel)
{
	if (strcmp(kernel, "native") != 0)
		refuse_call(SYS_ioctl, 1, PROCMAP_QUERY_COMMAND, ENOTTY);
	if (!strcmp(kernel, "5.3")) {
		refuse_call(SYS_madvise, 2, MADV_POPULATE_READ, EINVAL);
		refuse_call(SYS_madvise, 2, MADV_POPULATE_WRITE, EINVAL);
	}
}

static void expect_write(uint8_t *to, size_t size, int access, enum ibv_wc_status status)
{
	struct ibv_mr *mr = ibv_reg_mr(pair.b.pd, to, size, ALL_ACCESS | access);
	struct request request;

	assert_non_null(mr);
	to += size - 64;
	request_init(&request, &pair.a,
		     &(struct card){ .rkey = mr->rkey, .address = (uintptr_t)to },
		     IBV_WR_RDMA_WRITE, 64);
	assert_int_equal(post(pair.a.qp, &request.wr), 0);
	expect_completion(pair.a.send_cq, 1, status);
	assert_true(status ? all_zero(to, 64) : !memcmp(to, pair.a.buffer, 64));
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

static uint8_t *map(size_t size, int protection)
{
	return mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void check_memory(void)
{
	for (size_t size = 4096; size <= 1 << 20; size <<= 8) {
		expect_write(map(size, PROT_READ | PROT_WRITE), size, 0, IBV_WC_SUCCESS);
		expect_write(map(size, PROT_READ | PROT_WRITE), size, IBV_ACCESS_ON_DEMAND,
			     IBV_WC_SUCCESS);
		assert_true(!ibv_reg_mr(pair.b.pd, map(size, PROT_READ), size, ALL_ACCESS) &&
			    errno == EFAULT);
	}
	/* The library's own flags for a key lie in these bits. */
	for (int bit = 16; bit < 20; bit++)
		assert_true(!ibv_reg_mr(pair.b.pd, pair.b.buffer, 64, 1 << bit) && errno == EINVAL);
	expect_write(map(4096, PROT_READ), 4096, IBV_ACCESS_ON_DEMAND, IBV_WC_REM_ACCESS_ERR);
}

static void use_up_descriptors(void)
{
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 600, 600 }), 0);
	while (dup(STDOUT_FILENO) >= 0)
		;
}

static bool has_let_go_of_memory(pid_t thread)
{
	char path[64], target[1];

	snprintf(path, sizeof(path), "/proc/self/task/%d/exe", thread);
	return readlink(path, target, sizeof(target)) < 0;
}

static void take_steps(void);

static void *succeed_thread(void *thread)
{
	while (!has_let_go_of_memory((pid_t)(intptr_t)thread))
		sched_yield();
	take_steps();
	return NULL;
}

static void go_on_in_another_thread(void)
{
	pthread_t next;

	assert_int_equal(pthread_create(&next, NULL, succeed_thread, (void *)(intptr_t)gettid()),
			 0);
	pthread_exit(NULL);
}

static void take_steps(void)
{
	while (*steps) {
		const char *step = *steps++;

		if (!strcmp(step, "open")) {
			pair_open(&pair, IBV_QPT_RC);
			pair_connect(&pair);
		} else if (!strcmp(step, "thread-exits")) {
			go_on_in_another_thread();
		} else if (!strcmp(step, "undumpable")) {
			assert_int_equal(prctl(PR_SET_DUMPABLE, 0), 0);
		} else {
			assert_string_equal(step, "no-descriptors");
			use_up_descriptors();
		}
	}
	check_memory();
	puts("memory works");
	fflush(stdout);
	_exit(0);
}

int main(int count, char **arguments)
{
	/* Outside a cmocka test, only this makes a failed check say what failed. */
	setenv("CMOCKA_TEST_ABORT", "1", true);
	assert_true(count > 2);
	imitate(arguments[1]);
	steps = arguments + 2;
	take_steps();
}
