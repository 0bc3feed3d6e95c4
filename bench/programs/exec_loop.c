/*
 * exec_loop hooked|direct COUNT
 * Starts /bin/true so often, as a shell does, and prints the median time of one in microseconds.
 * `direct` calls libc's own execve(), past any hook; the child gets the same environment.
 */
#include <dlfcn.h>
#include <err.h>
#include <gnu/lib-names.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static double time_one(__typeof__(execve) *exec)
{
	double start = now();
	pid_t child = fork();
	int status;

	if (!child) {
		exec("/bin/true", (char *[]){ "true", NULL }, environ);
		_exit(1);
	}
	if (child < 0 || waitpid(child, &status, 0) != child || status)
		errx(1, "cannot run /bin/true");
	return now() - start;
}

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
	int count = argc == 3 ? atoi(argv[2]) : 0;

	if (count < 1)
		errx(2, "usage: exec_loop hooked|direct COUNT");

	__typeof__(execve) *direct = dlsym(dlopen(LIBC_SO, RTLD_NOW), "execve");
	double *times = calloc(count, sizeof(*times));

	for (int i = 0; i < count; i++)
		times[i] = time_one(strcmp(argv[1], "direct") ? execve : direct);
	qsort(times, count, sizeof(*times), by_value);
	printf("%.1f\n", times[count / 2]);
	free(times);
	return 0;
}
