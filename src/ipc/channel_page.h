/*
 * What the readers and writers of a completion channel tell each other. Events come by its socket,
 * from the daemon, and by its event pipe, from posters: see ipc/ticket.h.
 */
#pragma once

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	/* For each process. The first is not used, so that an index of 0 can mean none. */
	CHANNEL_PAGES = 1024,
	/* Pipes have even ids. With this bit, the consumer has yet to say that it has the pipe. */
	PIPE_OFFERED = 1,
};

struct channel_page {
	/*
	 * Each is raised before a write and lowered after a read. So it is never too low, and a
	 * reader need not try what has 0.
	 */
	_Alignas(128) _Atomic uint32_t in_pipe;
	_Atomic uint32_t in_socket;
	_Atomic uint32_t news;	/* a futex, which changes after each write to either */
	_Atomic int poster_cpu; /* a hint: where a peer last ran when it wrote */

	_Atomic uint32_t nappers;  /* the threads that wait on `news` */
	_Atomic uint32_t sleepers; /* those that wait on the socket, and so do not see the pipe */

	_Atomic uint32_t pipe; /* the id of the one that posters may write to, or 0 */
	/* Odd while the daemon has taken events out, to put them back or into the socket. */
	_Atomic uint32_t moves;
};

static inline bool pipe_is_usable(uint32_t id)
{
	return id && !(id & PIPE_OFFERED);
}

/*
 * After a write. We change `news` and then read `nappers`. A napper counts itself and then has the
 * kernel compare `news`, so either it does not wait or we wake it.
 */
static inline void channel_announce(struct channel_page *page)
{
	page->news++;
	if (page->nappers)
		syscall(SYS_futex, &page->news, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
