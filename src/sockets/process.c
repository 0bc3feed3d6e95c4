#include "sockets/process.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>

#include "sockets/connection.h"
#include "sockets/libc.h"
#include "sockets/wait.h"
#include "watch/weft-watch.h"

enum {
	DEFAULT_TIMEOUT_MS = 2000,
	EXIT_BAD_SETTING = 125,
};

struct settings settings = { .timeout_ms = DEFAULT_TIMEOUT_MS };
struct counters counters;
__thread bool inside;
__thread volatile sig_atomic_t in_quick_call;
__thread atomic_uint handlers_run;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint contenders;
static sigset_t held;
static atomic_bool calls_are_slow;
static __thread struct call *current_call;
/* These have a bit for each signal: see bit_of(). */
static __thread _Atomic uint64_t put_off;
static _Atomic uint64_t unhandled;

uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECONDS + time.tv_nsec;
}

void process_lock(void)
{
	inside = true;
	if (!pthread_mutex_trylock(&lock))
		return;
	contenders++;
	pthread_mutex_lock(&lock);
	contenders--;
}

void process_unlock(void)
{
	connections_sweep();
	pthread_mutex_unlock(&lock);
	inside = false;
}

bool process_lock_is_wanted(void)
{
	return atomic_load_explicit(&contenders, memory_order_relaxed);
}

void process_after_fork(void)
{
	contenders = 0;
	memset(&counters, 0, sizeof(counters));
}

bool is_fault_signal(int number)
{
	return number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
	       number == SIGTRAP || number == SIGSYS;
}

static void choose_held_signals(void)
{
	sigfillset(&held);
	for (int number = 1; number < NSIG; number++)
		if (is_fault_signal(number))
			sigdelset(&held, number);
}

const sigset_t *held_signals(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, choose_held_signals);
	return &held;
}

void calls_stop_being_quick(void)
{
	calls_are_slow = true;
}

static uint64_t bit_of(int number)
{
	return UINT64_C(1) << (number - 1);
}

void signal_note_handler(int number)
{
	unhandled &= ~bit_of(number);
}

bool signal_has_handler(int number, int *flags)
{
	struct sigaction action;

	if ((unhandled & bit_of(number)) && !calls_are_slow)
		return false;
	/* Before asking, so as not to undo the note of a handler that is being installed. */
	unhandled |= bit_of(number);
	if (sigaction(number, NULL, &action) || action.sa_handler == SIG_DFL ||
	    action.sa_handler == SIG_IGN)
		return false;
	signal_note_handler(number);
	*flags = action.sa_flags;
	return true;
}

void call_note_put_off(int number)
{
	put_off |= bit_of(number);
}

bool call_may_hold_signal(void)
{
	return !in_quick_call || put_off;
}

static void block_signals(struct call *call)
{
	pthread_sigmask(SIG_BLOCK, held_signals(), &call->mask);
	in_quick_call = false;
	for (; put_off; put_off &= put_off - 1)
		sigdelset(&call->mask, __builtin_ctzll(put_off) + 1);
}

void call_block_signals(void)
{
	if (in_quick_call)
		block_signals(current_call);
}

sigset_t call_mask(void)
{
	call_block_signals();
	return current_call->mask;
}

void call_resume(struct call *call)
{
	current_call = call;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
	process_lock();
}

void call_pause(struct call *call)
{
	process_unlock();
	pthread_setcancelstate(call->cancel_state, NULL);
}

void call_begin(struct call *call)
{
	call->saved_errno = errno;
	pthread_sigmask(SIG_BLOCK, held_signals(), &call->mask);
	call_resume(call);
	waiter_interrupted();
}

void call_begin_quick(struct call *call)
{
	if (atomic_load_explicit(&calls_are_slow, memory_order_relaxed)) {
		call_begin(call);
		return;
	}
	call->saved_errno = errno;
	in_quick_call = true;
	atomic_signal_fence(memory_order_seq_cst);
	call_resume(call);
	waiter_interrupted();
}

/* Returns whether signals are blocked, and the call has a mask to restore. */
static bool stop_putting_off(struct call *call)
{
	if (!in_quick_call)
		return true;
	atomic_signal_fence(memory_order_seq_cst);
	if (!put_off)
		in_quick_call = false;
	/* A signal may have come just before that. */
	if (!in_quick_call && !put_off)
		return false;
	block_signals(call);
	return true;
}

const sigset_t *call_let_signals_in(struct call *call)
{
	call->handlers_run = handlers_run;
	return stop_putting_off(call) ? &call->mask : NULL;
}

bool call_hold_signals_again(struct call *call)
{
	in_quick_call = true;
	atomic_signal_fence(memory_order_seq_cst);
	return handlers_run != call->handlers_run;
}

void call_end(struct call *call)
{
	call_pause(call);
	if (stop_putting_off(call))
		pthread_sigmask(SIG_SETMASK, &call->mask, NULL);
	errno = call->saved_errno;
}

long call_return(struct call *call, long result)
{
	call_end(call);
	if (result >= 0)
		return result;
	errno = -result;
	return -1;
}

void warn(const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "weft sockets: %s\n", text);
}

/* Writes the program's name as the inside of a JSON string, cut to fit. */
static void quote_program(char *text, size_t size)
{
	const unsigned char *name = (const unsigned char *)program_invocation_short_name;
	size_t used = 0;

	for (text[0] = 0; *name && used + sizeof("\\u0000") < size; name++) {
		bool plain = *name >= ' ' && *name <= '~' && *name != '"' && *name != '\\';

		used += snprintf(text + used, size - used, plain ? "%c" : "\\u%04x", *name);
	}
}

void write_report(void)
{
	const struct counters *c = &counters;
	const char *reason = c->tcp_reason;
	char program[128];
	int fd = STDERR_FILENO;

	if (!settings.report ||
	    !(c->rdma_connections || c->tcp_connections || c->failed_connections || c->tcp_sent ||
	      c->tcp_received || c->rdma_received))
		return;
	if (strcmp(settings.report, "-"))
		fd = open(settings.report, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
	if (fd < 0) {
		warn("cannot write the report: %m");
		return;
	}
	quote_program(program, sizeof(program));
	dprintf(fd,
		"{\"pid\": %d, \"program\": \"%s\", \"rdma_connections\": %" PRIu64
		", \"tcp_connections\": %" PRIu64 ", \"returned_connections\": %" PRIu64
		", \"failed_connections\": %" PRIu64 ", \"rdma_sent\": %" PRIu64
		", \"rdma_received\": %" PRIu64 ", \"tcp_sent\": %" PRIu64
		", \"tcp_received\": %" PRIu64 ", \"copies_sent\": %" PRIu64
		", \"tcp_reason\": \"%s\"}\n",
		getpid(), program, c->rdma_connections, c->tcp_connections, c->returned_connections,
		c->failed_connections, c->rdma_sent, c->rdma_received, c->tcp_sent, c->tcp_received,
		c->copies_sent, reason ?: "");
	if (fd != STDERR_FILENO)
		close(fd);
	memset(&counters, 0, sizeof(counters));
}

static unsigned parse_timeout(const char *text)
{
	char *end;
	unsigned long ms = strtoul(text, &end, 10);

	if (end != text && !*end &&
	    (!ms || (ms >= WEFT_WATCH_MIN_TIMEOUT_MS && ms <= WEFT_WATCH_MAX_TIMEOUT_MS)))
		return ms;
	warn("WEFT_SOCKETS_TIMEOUT_MS must be 0, or a number from %d to %d",
	     WEFT_WATCH_MIN_TIMEOUT_MS, WEFT_WATCH_MAX_TIMEOUT_MS);
	_exit(EXIT_BAD_SETTING);
}

__attribute__((constructor)) static void read_settings(void)
{
	const char *require = getenv("WEFT_SOCKETS_REQUIRE_RDMA");
	const char *timeout = getenv("WEFT_SOCKETS_TIMEOUT_MS");
	const char *report = getenv("WEFT_SOCKETS_REPORT");

	settings.require_rdma = require && *require && strcmp(require, "0");
	if (timeout)
		settings.timeout_ms = parse_timeout(timeout);
	/* A copy, because servers overwrite their environment with a process title. */
	if (report && *report)
		settings.report = strdup(report);
}
