/*
 * Checks that an emulated device's descriptor behaves as a kernel's would. rdma_cm is the sample.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

static struct rdma_event_channel *channel;

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;

	EXPECT(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

static bool is_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, milliseconds) == 1;
}

static struct rdma_cm_id *cause_event(void)
{
	struct sockaddr_in peer = { AF_INET, htons(7), { inet_addr("127.1.0.2") } };
	struct rdma_cm_id *id = new_id();

	EXPECT(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000));
	return id;
}

static void *take_event(void *from)
{
	struct rdma_cm_event *event;

	EXPECT(!rdma_get_cm_event(from, &event));
	EXPECT(event->event == RDMA_CM_EVENT_ADDR_RESOLVED);
	EXPECT(!rdma_ack_cm_event(event));
	return from;
}

static void readiness(void)
{
	struct rdma_cm_event *event;

	EXPECT(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	EXPECT(rdma_get_cm_event(channel, &event) && errno == EAGAIN);
	EXPECT(!is_readable(channel->fd, 0));
	cause_event();
	cause_event();
	for (int i = 0; i < 2; i++) {
		EXPECT(is_readable(channel->fd, -1));
		take_event(channel);
	}
	EXPECT(!is_readable(channel->fd, 0));
}

static volatile sig_atomic_t alarms;

static void count_alarm(int number)
{
	alarms++;
}

static void alarm_often(int flags)
{
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count_alarm, .sa_flags = flags },
		  NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 1000 }, { 0, 1000 } }, NULL);
}

static void interruption(void)
{
	struct rdma_cm_event *event;

	alarm_often(0);
	EXPECT(rdma_get_cm_event(channel, &event) && errno == EINTR);
	/* Calls that do not block in a kernel are not interrupted here either. */
	for (int i = 0; i < 500; i++)
		EXPECT(!rdma_destroy_id(new_id()));
}

static void restart(void)
{
	pthread_t waiter;
	sigset_t only;

	alarm_often(SA_RESTART);
	EXPECT(!pthread_create(&waiter, NULL, take_event, channel));
	sigemptyset(&only);
	sigaddset(&only, SIGALRM);
	pthread_sigmask(SIG_BLOCK, &only, NULL);
	alarms = 0;
	while (alarms < 20)
		usleep(1000);
	cause_event();
	EXPECT(!pthread_join(waiter, NULL));
}

static void cancellation(void)
{
	for (int i = 0; i < 100; i++) {
		pthread_t waiter;
		void *result;

		EXPECT(!pthread_create(&waiter, NULL, take_event, channel));
		usleep(i * 2);
		pthread_cancel(waiter);
		EXPECT(!pthread_join(waiter, &result) && result == PTHREAD_CANCELED);
	}
	cause_event();
	take_event(channel);
}

static void many_waiters(void)
{
	pthread_t waiters[16];

	for (int i = 0; i < 16; i++)
		EXPECT(!pthread_create(&waiters[i], NULL, take_event, channel));
	for (int i = 0; i < 16; i++)
		cause_event();
	for (int i = 0; i < 16; i++)
		EXPECT(!pthread_join(waiters[i], NULL));
}

static void migration(void)
{
	struct rdma_event_channel *other = rdma_create_event_channel();
	struct rdma_cm_id *id = cause_event();

	EXPECT(other && is_readable(channel->fd, -1));
	EXPECT(!rdma_migrate_id(id, other));
	EXPECT(!is_readable(channel->fd, 0) && is_readable(other->fd, 0));
	take_event(other);
}

static void duplication(void)
{
	int ordinary = open("/dev/null", O_WRONLY);
	int old = channel->fd;
	struct stat status;

	EXPECT(write(ordinary, "x", 1) == 1);
	channel->fd = dup2(old, ordinary);
	close(old);
	EXPECT(!fstat(channel->fd, &status) && S_ISCHR(status.st_mode));
	cause_event();
	take_event(channel);
}

static void reuse(void)
{
	int ends[2];
	char byte;

	closefrom(3);
	while (!pipe(ends) && ends[1] < 600)
		EXPECT(write(ends[1], "x", 1) == 1 && read(ends[0], &byte, 1) == 1);
	channel = rdma_create_event_channel();
	EXPECT(channel);
	new_id();
	for (int fd = 3; fd < 599; fd += 2)
		EXPECT(!is_readable(fd, 0));
}

static void expect_success(pid_t child)
{
	int status;

	EXPECT(waitpid(child, &status, 0) == child && !status);
}

static void forking(void)
{
	pid_t child = fork();

	for (int i = 0; i < 200; i++)
		EXPECT(!rdma_destroy_id(new_id()));
	if (!child)
		_exit(0);
	expect_success(child);
}

static void execution(void)
{
	pid_t child = fork();

	if (!child) {
		dup2(channel->fd, 99);
		execl("/proc/self/exe", "device_files", "inherited", NULL);
		_exit(1);
	}
	expect_success(child);
}

static void inherited(void)
{
	channel->fd = 99;
	cause_event();
	take_event(channel);
}

static void daemon_death(void)
{
	struct rdma_cm_event *event;

	puts("waiting");
	fflush(stdout);
	EXPECT(rdma_get_cm_event(channel, &event) && errno == ENODEV);
}

static void daemon_stopped(void)
{
	struct rdma_cm_event *event;

	EXPECT(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	puts("waiting");
	fflush(stdout);
	EXPECT(getchar() == '\n');
	EXPECT(rdma_get_cm_event(channel, &event) && errno == EAGAIN);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{ "readiness", readiness },
		{ "interruption", interruption },
		{ "restart", restart },
		{ "cancellation", cancellation },
		{ "many-waiters", many_waiters },
		{ "migration", migration },
		{ "duplication", duplication },
		{ "reuse", reuse },
		{ "fork", forking },
		{ "exec", execution },
		{ "inherited", inherited },
		{ "daemon-death", daemon_death },
		{ "daemon-stopped", daemon_stopped },
	};

	channel = rdma_create_event_channel();
	EXPECT(channel);
	for (size_t i = 0; argc == 2 && i < sizeof(cases) / sizeof(*cases); i++) {
		if (!strcmp(argv[1], cases[i].name)) {
			cases[i].run();
			puts("passed");
			return 0;
		}
	}
	errx(2, "usage: device_files CASE");
}
