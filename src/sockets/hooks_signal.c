/*
 * The program's signal handlers are installed behind wrappers, which put a signal off if it finds
 * its thread in a quick call: see call_begin_quick(). The program is never shown a wrapper.
 */
#include <errno.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "sockets/libc.h"
#include "sockets/process.h"

#ifdef __SANITIZE_THREAD__
/* Code that it instruments may run only in the handlers that it has wrapped itself. */
__attribute__((constructor)) static void do_without_wrappers(void)
{
	calls_stop_being_quick();
}
#else

/* The library has to define these, obsolete or not. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

typedef void informed_handler(int number, siginfo_t *info, void *context);

/* A wrapper for each kind, so that the kernel changes the handler and its kind in one step. */
static _Atomic sighandler_t plain_handlers[NSIG];
static informed_handler *_Atomic informed_handlers[NSIG];
/* See siginterrupt(). */
static atomic_bool interrupts[NSIG];
static __typeof__(syscall) *_Atomic system_call;

static int set_action(int number, const struct sigaction *action, struct sigaction *old)
{
	int result = NEXT(sigaction)(number, action, old);

	if (!result && action)
		signal_note_handler(number);
	return result;
}

/* Makes the signal pending again, and blocked once its wrapper has returned. */
static void put_off(int number, siginfo_t *info, ucontext_t *context, informed_handler *wrapper)
{
	int saved_errno = errno;
	struct sigaction action;

	/* Under SA_NODEFER it would come back at once. */
	pthread_sigmask(SIG_BLOCK, held_signals(), NULL);
	sigaddset(&context->uc_sigmask, number);
	call_note_put_off(number);
	if (!set_action(number, NULL, &action) && (action.sa_flags & SA_RESETHAND) &&
	    action.sa_handler == SIG_DFL) {
		action.sa_sigaction = wrapper;
		set_action(number, &action, NULL);
	}
	system_call(SYS_rt_tgsigqueueinfo, getpid(), system_call(SYS_gettid), number, info);
	errno = saved_errno;
}

static void wrap_plain(int number, siginfo_t *info, void *context)
{
	handlers_run += !in_quick_call;
	if (in_quick_call)
		put_off(number, info, context, wrap_plain);
	else
		plain_handlers[number](number);
}

static void wrap_informed(int number, siginfo_t *info, void *context)
{
	handlers_run += !in_quick_call;
	if (in_quick_call)
		put_off(number, info, context, wrap_informed);
	else
		informed_handlers[number](number, info, context);
}

static bool needs_wrapper(const struct sigaction *action)
{
	return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
	       action->sa_sigaction != wrap_plain && action->sa_sigaction != wrap_informed;
}

static void add_wrapper(int number, struct sigaction *action)
{
	/* Putting off one of a queue of real-time signals would change their order. */
	if (number >= SIGRTMIN)
		calls_stop_being_quick();
	/* A wrapper must not be the first to need these. */
	held_signals();
	system_call = NEXT(syscall);
	if (action->sa_flags & SA_SIGINFO) {
		informed_handlers[number] = action->sa_sigaction;
		action->sa_sigaction = wrap_informed;
	} else {
		plain_handlers[number] = action->sa_handler;
		action->sa_sigaction = wrap_plain;
		action->sa_flags |= SA_SIGINFO;
	}
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	struct sigaction wrapped;

	if (number <= 0 || number >= NSIG || is_fault_signal(number))
		return NEXT(sigaction)(number, action, old);

	sighandler_t old_plain = plain_handlers[number];
	informed_handler *old_informed = informed_handlers[number];

	if (action && needs_wrapper(action)) {
		wrapped = *action;
		add_wrapper(number, &wrapped);
		action = &wrapped;
	}
	if (set_action(number, action, old))
		return -1;
	if (old && old->sa_sigaction == wrap_informed) {
		old->sa_sigaction = old_informed;
	} else if (old && old->sa_sigaction == wrap_plain) {
		old->sa_handler = old_plain;
		old->sa_flags &= ~SA_SIGINFO;
	}
	return 0;
}

/* glibc's forms of signal() do not pass the hook above. */
static sighandler_t install(int number, sighandler_t handler, int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags }, old;

	if (handler == SIG_ERR || number <= 0 || number >= NSIG) {
		errno = EINVAL;
		return SIG_ERR;
	}
	if (!(flags & SA_NODEFER))
		sigaddset(&action.sa_mask, number);
	if (interrupts[number])
		action.sa_flags &= ~SA_RESTART;
	return sigaction(number, &action, &old) ? SIG_ERR : old.sa_handler;
}

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
	return install(number, handler, SA_RESTART);
}
sighandler_t bsd_signal(int number, sighandler_t handler) __THROW;
ALIAS(bsd_signal, signal);
ALIAS(ssignal, signal);

EXPORT sighandler_t sysv_signal(int number, sighandler_t handler)
{
	return install(number, handler, SA_RESETHAND | SA_NODEFER);
}
ALIAS(__sysv_signal, sysv_signal);

EXPORT int siginterrupt(int number, int interrupt)
{
	if (NEXT(siginterrupt)(number, interrupt))
		return -1;
	interrupts[number] = interrupt;
	return 0;
}

EXPORT sighandler_t sigset(int number, sighandler_t handler)
{
	struct sigaction old;
	sighandler_t result;

	calls_stop_being_quick();
	if (sigaction(number, NULL, &old))
		return SIG_ERR;
	result = NEXT(sigset)(number, handler);
	return result == SIG_ERR || result == SIG_HOLD ? result : old.sa_handler;
}
#endif
