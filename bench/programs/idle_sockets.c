/*
 * idle_sockets PORT COUNT [SERVER]: opens COUNT connections, fills every buffer of each once, and
 * then prints this process's resident KiB for each, and its per cent of a CPU while they idle.
 * Without SERVER it is the other end.
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
	IDLE_SECONDS = 2
};

static char buffer[512 << 10];

static double resident_kib(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "r");
	long kib;

	if (!file || fscanf(file, "%*[^\n] Rss: %ld", &kib) != 1)
		err(1, "smaps_rollup");
	fclose(file);
	return kib;
}

static double cpu_seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void move(int fd, int sends)
{
	if ((sends ? write(fd, buffer, sizeof(buffer))
		   : recv(fd, buffer, sizeof(buffer), MSG_WAITALL)) != sizeof(buffer))
		err(1, "transfer");
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: idle_sockets PORT COUNT [SERVER]");
	const char *server = argv[3];
	struct sockaddr_in address = { AF_INET,
				       htons(atoi(argv[1])),
				       { inet_addr(server ?: "127.1.0.1") } };
	int count = atoi(argv[2]), listener = socket(AF_INET, SOCK_STREAM, 0);
	double before = resident_kib();
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	if (!server && (bind(listener, (void *)&address, sizeof(address)) || listen(listener, 1)))
		err(1, "listen");
	for (int i = 0; i < count; i++) {
		int fd = server ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);

		if (server && connect(fd, (void *)&address, sizeof(address)))
			err(1, "connect");
		move(fd, !server);
		move(fd, !!server);
	}
	if (!server)
		pause();

	double start = cpu_seconds();

	sleep(IDLE_SECONDS);

	double share = (cpu_seconds() - start) * 100 / IDLE_SECONDS;

	printf("%f %f\n", (resident_kib() - before) / count, share);
	return 0;
}
