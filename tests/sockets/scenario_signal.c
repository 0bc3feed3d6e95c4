/* Signal handlers: what the program is shown of them, and signals at every point of a call. */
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
static volatile sig_atomic_t handled, handler_flags;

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
