/* Signal handlers: what the program is shown of them, and signals at every point of a call. */
#include <glob.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <time.h>

#include "scenario.h"

/* Old programs use these. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum {
	SIGNALS = 300,
	SHOWN_FLAGS = SA_SIGINFO | SA_RESTART | SA_NODEFER | SA_RESETHAND | SA_ONSTACK,
};

static void plain(int number)
{
}

static void informed(int number, siginfo_t *info, void *context)
{
}

static void see_action(int number)
{
	struct sigaction action;

	CHECK(!sigaction(number, NULL, &action));
	printf("  plain %d, informed %d, flags %#x, blocks itself %d\n", action.sa_handler == plain,
	       action.sa_sigaction == informed, action.sa_flags & SHOWN_FLAGS,
	       sigismember(&action.sa_mask, number));
}

SCENARIO(handlers_are_shown_as_they_were_given, ON_RDMA)
{
	struct sigaction action = { .sa_sigaction = informed, .sa_flags = SA_SIGINFO | SA_ONSTACK };
	struct sigaction old;

	SEE(signal(SIGUSR1, plain) == SIG_DFL);
	see_action(SIGUSR1);
	SEE(siginterrupt(SIGUSR1, true));
	SEE(signal(SIGUSR1, plain) == plain);
	see_action(SIGUSR1);
	SEE(sigaction(SIGUSR1, &action, &old));
	SEE(old.sa_handler == plain);
	see_action(SIGUSR1);
	SEE(sysv_signal(SIGUSR2, plain) == SIG_DFL);
	see_action(SIGUSR2);
	SEE(sigset(SIGUSR2, SIG_IGN) == plain);
	SEE(signal(SIGKILL, plain) == SIG_ERR ? -1 : 0);
	SEE(signal(NSIG, plain) == SIG_ERR ? -1 : 0);
	SEE(sigaction(0, &action, NULL));
}

static struct pair handlers_pair;
static timer_t timer;
static atomic_int handled;
static int handler_flags;

static void exchange(struct pair p)
{
	char byte;

	CHECK(write(p.client, "x", 1) == 1 && read(p.server, &byte, 1) == 1 && byte == 'x');
}

static void exchange_in_handler(int number, siginfo_t *info, void *context);

static void arm(int number)
{
	struct sigaction action = { .sa_sigaction = exchange_in_handler,
				    .sa_flags = SA_SIGINFO | SA_RESTART | handler_flags };

	CHECK(!sigaction(number, &action, NULL));
	CHECK(!timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = 30000 + handled },
			     NULL));
}

static void exchange_in_handler(int number, siginfo_t *info, void *context)
{
	CHECK(info->si_code == SI_TIMER && info->si_value.sival_int == number);
	exchange(handlers_pair);
	handled++;
}

static void exchange_under_signals(struct pair p, int number, int flags)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL,
				  .sigev_signo = number,
				  .sigev_value.sival_int = number };
	sigset_t mask;

	CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer));
	handler_flags = flags;
	handled = 0;
	for (int armed = 1; armed <= SIGNALS; armed++)
		for (arm(number); handled < armed;)
			exchange(p);
	CHECK(!timer_delete(timer) && !sigprocmask(SIG_BLOCK, NULL, &mask));
	SEE(handled);
	SEE(sigismember(&mask, number) + sigismember(&mask, SIGINT));
	SEE(sigismember(&mask, SIGHUP));
}

SCENARIO(a_handler_may_use_a_socket_at_any_moment, ON_RDMA)
{
	struct pair p = pair();
	sigset_t blocked;

	handlers_pair = pair();
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGHUP);
	CHECK(!sigprocmask(SIG_BLOCK, &blocked, NULL));
	exchange_under_signals(p, SIGUSR1, 0);
	exchange_under_signals(p, SIGUSR1, SA_NODEFER | SA_RESETHAND);
	exchange_under_signals(p, SIGRTMIN, 0);
}

/* ThreadSanitizer holds a signal back from a blocked read, also with the kernel's sockets. */
#ifndef __SANITIZE_THREAD__
static void count(int number)
{
	handled++;
}

SCENARIO(a_handler_counts_though_calls_have_slept_without_it, ON_RDMA)
{
	static const int flags[] = { SA_RESTART, 0 };
	struct pair p = pair();
	struct task reader;

	start_blocked(&reader, read_text, p.server);
	put(p.client, "first");
	SEE_TEXT(finish(&reader));
	for (int i = 0; i < 2; i++) {
		handle(SIGUSR1, count, flags[i]);
		start_blocked(&reader, read_text, p.server);
		CHECK(!pthread_kill(reader.thread, SIGUSR1));
		while (handled == i)
			usleep(100);
		if (flags[i])
			put(p.client, "restarted");
		SEE_TEXT(finish(&reader));
	}
}

SCENARIO(a_handler_counts_though_it_came_while_the_call_slept, ON_RDMA)
{
	static const int flags[] = { SA_RESTART, SA_RESETHAND, 0 };
	struct pair p = pair();
	struct task reader;

	for (int i = 0; i < 3; i++) {
		start_blocked(&reader, read_text, p.server);
		handle(SIGUSR1, count, flags[i]);
		CHECK(!pthread_kill(reader.thread, SIGUSR1));
		while (handled == i)
			usleep(100);
		if (flags[i] & SA_RESTART)
			put(p.client, "restarted");
		SEE_TEXT(finish(&reader));
		handle(SIGUSR1, SIG_DFL, 0);
	}
}
#endif

static void put_in_handler(int number)
{
	put(handlers_pair.client, "x");
}

SCENARIO(what_a_handler_writes_ends_epoll_wait_whenever_it_comes, ON_RDMA)
{
	struct sigevent alarm = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	struct epoll_event event = { EPOLLIN };
	int epoll = epoll_create1(0);
	sigset_t mask;

	handlers_pair = pair();
	handle(SIGUSR1, put_in_handler, SA_RESTART);
	CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, handlers_pair.server, &event));
	CHECK(!timer_create(CLOCK_MONOTONIC, &alarm, &timer));
	for (int i = 1; i <= SIGNALS; i++) {
		CHECK(!timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = 500 * i },
				     NULL));
		while (epoll_wait(epoll, &event, 1, -1) != 1)
			CHECK(errno == EINTR);
		CHECK(read_text(handlers_pair.server) == 1);
	}
	CHECK(!sigprocmask(SIG_BLOCK, NULL, &mask));
	SEE(sigismember(&mask, SIGUSR1) + sigismember(&mask, SIGINT));
}

/* ThreadSanitizer gives up on a thread that is cancelled in a call. */
#ifndef __SANITIZE_THREAD__
static struct sockaddr_in full_listener;

static long connect_in_vain(int fd)
{
	return connect(fd, &full_listener, sizeof(full_listener));
}

/* Its port would not tell: the kernel gives connections to different peers the same one. */
static int descriptors_of(const struct stat *socket)
{
	struct stat other;
	glob_t paths;
	int found = 0;

	CHECK(!glob("/proc/self/fd/*", 0, NULL, &paths));
	for (char **path = paths.gl_pathv; *path; path++)
		found += !stat(*path, &other) && other.st_dev == socket->st_dev &&
			 other.st_ino == socket->st_ino;
	globfree(&paths);
	return found;
}

SCENARIO(a_socket_closes_though_its_connect_never_returned, ON_RDMA)
{
	struct stat status;
	struct task dialer;
	in_port_t port;
	int listener = listen_anywhere(&port), fd = socket(AF_INET, SOCK_STREAM, 0);

	CHECK(!listen(listener, 0));
	connect_to(host, port);
	await(listener, POLLIN);
	full_listener = address_of(host, port);
	start(&dialer, connect_in_vain, fd);
	while ((uint8_t)get_option(fd, IPPROTO_TCP, TCP_INFO) != TCP_SYN_SENT)
		usleep(100);
	CHECK(!pthread_cancel(dialer.thread));
	finish(&dialer);
	CHECK(!fstat(fd, &status) && descriptors_of(&status));
	CHECK(!close(fd));
	SEE(descriptors_of(&status));
}
#endif
