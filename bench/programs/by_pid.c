/*
 * The floor under RDMA WRITE and READ on private memory: one process_vm_writev() or
 * process_vm_readv(), with PARTS places of SIZE bytes. Prints the microseconds for each part.
 */
#include <err.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum {
	MAX_PARTS = 32,
	GAP = 64, /* between parts */
};

static double microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

/* An idle child, which has the buffer at the same address. */
static pid_t start_target(void)
{
	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
	}
	return child;
}

static void copy(pid_t target, bool writing, const struct iovec *parts, size_t count)
{
	ssize_t copied = writing ? process_vm_writev(target, parts, count, parts, count, 0)
				 : process_vm_readv(target, parts, count, parts, count, 0);

	if (copied != (ssize_t)(count * parts->iov_len))
		err(1, "copy");
}

int main(int argc, char **argv)
{
	if (argc != 5)
		errx(2, "usage: by_pid write|read SIZE PARTS CALLS");

	bool writing = !strcmp(argv[1], "write");
	size_t size = strtoul(argv[2], NULL, 10);
	size_t count = strtoul(argv[3], NULL, 10);
	long calls = strtol(argv[4], NULL, 10);
	struct iovec parts[MAX_PARTS];
	char *buffer = count && count <= MAX_PARTS ? valloc(count * (size + GAP)) : NULL;

	if (!buffer)
		errx(1, "no room for %zu parts", count);
	memset(buffer, 1, count * (size + GAP));
	for (size_t i = 0; i < count; i++)
		parts[i] = (struct iovec){ buffer + i * (size + GAP), size };

	pid_t target = start_target();

	/* Gives each process pages of its own. */
	copy(target, true, parts, count);
	copy(target, false, parts, count);

	double start = microseconds();

	for (long i = 0; i < calls; i++)
		copy(target, writing, parts, count);
	printf("%f\n", (microseconds() - start) / calls / count);
	free(buffer);
	return 0;
}
