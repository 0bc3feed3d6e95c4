#include "daemon/adapter/objects/process.h"

/* This long after its mutex was marked, a process that was ending has lost its memory too. */
#define EXIT_TIME (100 * MILLISECOND)

/*
 * The kernel marks the `alive` mutex when the thread that holds it ends, which may be the only one
 * to end. If the process goes on, the mark is taken off again so that posters stop asking.
 */
bool process_lives(struct process *process)
{
	int word = robust_word(&process->page->alive);

	if (process->dying || !(word & FUTEX_OWNER_DIED)) {
		process->marked_time = 0;
		return !process->dying;
	}
	process->dying = memory_is_gone(process->client->memory);
	if (!process->marked_time)
		process->marked_time = clock_now(process->adapters->loop);
	else if (!process->dying &&
		 clock_now(process->adapters->loop) - process->marked_time > EXIT_TIME)
		__atomic_compare_exchange_n(&process->page->alive.__data.__lock, &word, 0, false,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	return !process->dying;
}
