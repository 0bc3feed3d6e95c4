/*
 * The floor under RDMA WRITE and READ: one seek and one copy on another process's mem_fd.
 * Prints the microseconds that each pair takes.
 */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static double microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

/* Returns the mem_fd of an idle child, which has the buffer at the same address. */
static int start_target(void)
{
	char path[64];
	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
	}
	snprintf(path, sizeof(path), "/proc/%d/mem", child);

	int mem_fd = open(path, O_RDWR);

	if (mem_fd < 0)
		err(1, "%s", path);
	return mem_fd;
}

static void copy(int mem_fd, bool writing, char *buffer, ssize_t size)
{
	if (lseek(mem_fd, (uintptr_t)buffer, SEEK_SET) < 0 ||
	    (writing ? write(mem_fd, buffer, size) : read(mem_fd, buffer, size)) != size)
		err(1, "copy");
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: mem_fd write|read SIZE COUNT");

	bool writing = !strcmp(argv[1], "write");
	size_t size = strtoul(argv[2], NULL, 10);
	long count = strtol(argv[3], NULL, 10);
	char *buffer = valloc(size);

	if (!buffer)
		err(1, "valloc");
	memset(buffer, 1, size);

	int mem_fd = start_target();

	/* Gives each process pages of its own. */
	copy(mem_fd, true, buffer, size);
	copy(mem_fd, false, buffer, size);

	double start = microseconds();

	for (long i = 0; i < count; i++)
		copy(mem_fd, writing, buffer, size);
	printf("%f\n", (microseconds() - start) / count);
	free(buffer);
	return 0;
}
