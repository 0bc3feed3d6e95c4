/*
 * Forks without pause, in each way that could slip past a fault. All its processes share the lock
 * that it takes on FILE, and count their forks there.
 *
 *	fork_storm FILE
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	LONGEST_LIFE = 60 /* seconds, should the test fail to end it */
};

static atomic_ulong *forks;
static time_t end;

static int goes_on(void)
{
	++*forks;
	return time(NULL) < end;
}

/* Each process lives only until it has made the next, in a session of its own. */
static void hop(void)
{
	while (goes_on() && !fork())
		setsid();
	_exit(0);
}

static void *fork_and_wait(void *unused)
{
	while (goes_on()) {
		pid_t child = fork();

		if (!child)
			_exit(goes_on());
		waitpid(child, NULL, 0);
	}
	return NULL;
}

static void spawn_and_wait(void)
{
	pid_t child;

	while (goes_on() &&
	       !posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){ "true", NULL }, environ))
		waitpid(child, NULL, 0);
}

int main(int argc, char **argv)
{
	int file = argc == 2 ? open(argv[1], O_RDWR | O_CREAT, 0644) : -1;
	pthread_t thread;

	if (flock(file, LOCK_EX) || ftruncate(file, sizeof(*forks)))
		return 2;
	forks = mmap(NULL, sizeof(*forks), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	end = time(NULL) + LONGEST_LIFE;
	if (!fork())
		hop();
	pthread_create(&thread, NULL, fork_and_wait, NULL);
	puts("ready");
	fflush(stdout);
	spawn_and_wait();
	return pthread_join(thread, NULL);
}
