/*
 * What the whole process shares: settings, counters, and the one lock over everything in this
 * library. Functions return a negative errno on failure, and need the lock unless they say not.
 */
#pragma once

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define MICROSECONDS UINT64_C(1000)
#define MILLISECONDS UINT64_C(1000000)
#define SECONDS UINT64_C(1000000000)
#define NEVER UINT64_MAX

struct settings {
	bool require_rdma;
	unsigned timeout_ms; /* for a silent host; 0 turns the watch off */
	const char *report;  /* a path, "-" for standard error, or NULL */
};

/* These need no lock. Each byte that the program moves counts once, under RDMA or under TCP. */
struct counters {
	_Atomic uint64_t rdma_connections;
	_Atomic uint64_t tcp_connections;
	_Atomic uint64_t returned_connections;
	_Atomic uint64_t failed_connections;
	_Atomic uint64_t rdma_sent;
	_Atomic uint64_t rdma_received;
	_Atomic uint64_t tcp_sent;
	_Atomic uint64_t tcp_received;
	_Atomic uint64_t copies_sent; /* spare copies, on TCP, of bytes that RDMA carried */
	const char *_Atomic tcp_reason;
};

extern struct settings settings;
extern struct counters counters;

/* True while this thread is in the library, whose own calls to libc then pass the hooks by. */
extern __thread bool inside;

/*
 * A call from the program. Signals and cancellation are held off except where it sleeps, so a
 * handler may use a socket, exit or longjmp without finding the lock held by its own thread.
 */
struct call {
	sigset_t mask;
	int cancel_state;
	int saved_errno;
	unsigned handlers_run;
};

void call_begin(struct call *call);
/*
 * The same for a frequent call, without the two system calls that block signals. Instead the
 * wrappers of hooks_signal.c put off a signal that comes. One that has no handler takes effect at
 * once.
 */
void call_begin_quick(struct call *call);
/*
 * If this thread's call is quick, makes it an ordinary one. Only then does it have a `mask`, and
 * can it make system calls that must not end in EINTR, as those of rdma_cm.
 */
void call_block_signals(void);
void call_end(struct call *call);
/* Ends the call, and turns a negative errno into -1 and errno. */
long call_return(struct call *call, long result);
/* Around a sleep: gives up the lock and lets cancellation in. Signals stay blocked. */
void call_pause(struct call *call);
void call_resume(struct call *call);
/*
 * For a paused call, which may still be quick. Returns the mask to sleep with, or NULL if it has
 * blocked nothing: handlers then run at once, until call_hold_signals_again().
 */
const sigset_t *call_let_signals_in(struct call *call);
/* After that NULL. Returns whether a handler has run since. */
bool call_hold_signals_again(struct call *call);

extern __thread volatile sig_atomic_t in_quick_call;
/* Counted by the wrappers. */
extern __thread atomic_uint handlers_run;
/* For a wrapper: the signal is blocked now, and the program does not have it so. */
void call_note_put_off(int number);
/* Whether a signal may have come during this thread's call. */
bool call_may_hold_signal(void);
/* The program has a handler that the wrappers cannot put off. Needs no lock. */
void calls_stop_being_quick(void);

/*
 * Whether the signal has a handler, and if so its flags. It asks the kernel only about signals that
 * had one when it last asked, or that signal_note_handler() has named since. That needs no lock.
 */
bool signal_has_handler(int number, int *flags);
void signal_note_handler(int number);

/* The signal mask that the program had when this thread's call began. */
sigset_t call_mask(void);

void process_lock(void);
void process_unlock(void);
bool process_lock_is_wanted(void);
void process_after_fork(void);

/* Calls nothing, since a sanitizer installs its handlers before libc may be used. */
bool is_fault_signal(int number);
/* The signals that a call holds off: all but those of a fault. */
const sigset_t *held_signals(void);

uint64_t now(void);
void warn(const char *format, ...) __attribute__((format(printf, 1, 2)));
void write_report(void);
