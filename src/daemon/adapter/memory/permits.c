#include "daemon/adapter/memory/permits.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "daemon/adapter/memory/private.h"
#include "proc/resident.h"

/* A running poster ends a short copy within the first, and the longest call within the second. */
#define LONGEST_SPIN (20 * MICROSECOND)
#define LONGEST_CALL (2 * MILLISECOND)

enum {
	/* A thread that has had so many clock ticks in user mode has left the call that it was in.
	 */
	TICKS_OUTSIDE = 3
};

struct straggler {
	struct block *page; /* its process's, which may have gone */
	const _Atomic uint64_t *permit;
	uint64_t voided;
	pid_t pid;
	uint64_t user_ticks; /* when it was first looked at; else UINT64_MAX */
};

/* Only in our own PID namespace do we know what its pid and its threads' ids mean. */
static bool is_near(struct process *process)
{
	struct process_memory *memory = process->memory;

	if (!memory->knows_namespace) {
		g_autofree char *path = g_strdup_printf("/proc/%d/ns/pid", process->client->pid);
		struct stat status;

		memory->knows_namespace = true;
		memory->near = !stat(path, &status) && status.st_ino == own_pid_namespace();
	}
	return memory->near;
}

pid_t permits_pid_for(struct process *target, struct process *poster)
{
	return is_near(target) && is_near(poster) ? target->client->pid : 0;
}

/* The load pairs with permit_return(), so the copy's bytes have landed if it shows a change. */
static bool is_returned_within(const _Atomic uint64_t *permit, uint64_t voided, uint64_t time)
{
	uint64_t start = adapter_clock();

	while (*permit == voided) {
		uint64_t waited = adapter_clock() - start;

		if (waited > time)
			return false;
		if (waited < LONGEST_SPIN)
			cpu_relax();
		else
			g_usleep(LONGEST_SPIN / MICROSECOND);
	}
	return true;
}

/* Whatever was running there has been preempted by the time that this returns true. */
static bool visit_cpu(unsigned int cpu)
{
	cpu_set_t usual, one;
	bool arrived;

	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	if (sched_getaffinity(0, sizeof(usual), &usual) || sched_setaffinity(0, sizeof(one), &one))
		return false;
	/* A sandbox may report success and leave us where we were. */
	arrived = sched_getcpu() == (int)cpu;
	sched_setaffinity(0, sizeof(usual), &usual);
	return arrived;
}

/*
 * The kernel ends a restartable copy whose thread is preempted or stopped. If its CPU is closed to
 * us, time must tell: a thread that stayed on it would have finished.
 */
static void end_copy_by_alias(const _Atomic uint64_t *permit, uint64_t voided)
{
	if (!is_returned_within(permit, voided, LONGEST_SPIN) && !visit_cpu(permit_where(voided)))
		is_returned_within(permit, voided, SECOND);
}

/* A thread cannot stop inside the call, and sleeps there only for a page. */
static bool may_be_in_call(struct straggler *straggler)
{
	struct resident thread;

	if (*straggler->permit != straggler->voided ||
	    !resident_read_thread(&thread, straggler->pid, (pid_t)permit_where(straggler->voided)))
		return false;
	straggler->user_ticks = MIN(straggler->user_ticks, thread.user_ticks);
	return (thread.state == 'R' || thread.state == 'D') &&
	       thread.user_ticks - straggler->user_ticks < TICKS_OUTSIDE;
}

static void end_call_by_pid(struct process *target, struct process *poster, unsigned int index,
			    uint64_t voided)
{
	struct permits *permits = &poster->page->permits;
	struct straggler straggler = { poster->page_block, &permits->held[index].word, voided,
				       poster->client->pid, UINT64_MAX };

	if (is_returned_within(straggler.permit, voided, LONGEST_SPIN) ||
	    !may_be_in_call(&straggler) ||
	    is_returned_within(straggler.permit, voided, LONGEST_CALL))
		return;
	block_hold(straggler.page);
	target->memory->stragglers = g_slist_prepend(target->memory->stragglers,
						     g_memdup2(&straggler, sizeof(straggler)));
}

/*
 * A key was cleared or a gate closed before this load, and all are sequentially consistent. That
 * pairs with permit_take(), so a poster whose permit we miss will see the change.
 * One that we have voided before is of no use to its holder.
 */
static void void_permit(struct process *target, struct process *poster, unsigned int index)
{
	struct permits *permits = &poster->page->permits;
	_Atomic uint64_t *permit = &permits->held[index].word;
	uint64_t word = *permit;

	if (permit_peer(word) != target->client->id || (word & PERMIT_VOID))
		return;
	/* If this fails, that copy is over, and the next has begun after our load. */
	if (!atomic_compare_exchange_strong(permit, &word, word | PERMIT_VOID))
		return;
	if (permit_way(word) == WAY_ALIAS) {
		end_copy_by_alias(permit, word | PERMIT_VOID);
	} else {
		__atomic_fetch_or((uintptr_t *)&permits->parts[index]->iov_base, PERMIT_NO_ADDRESS,
				  __ATOMIC_SEQ_CST);
		/* A thread that we then find stopped or asleep will see that when it next runs. */
		fence_after_rmw();
		end_call_by_pid(target, poster, index, word | PERMIT_VOID);
	}
}

void permits_void(struct process *target, struct process *poster)
{
	for (unsigned int i = 0; i < PERMITS; i++)
		void_permit(target, poster, i);
}

static void straggler_free(void *straggler)
{
	block_put(((struct straggler *)straggler)->page);
	g_free(straggler);
}

bool process_has_stragglers(struct process *process)
{
	GSList **list = &process->memory->stragglers;

	while (*list && !may_be_in_call((*list)->data)) {
		straggler_free((*list)->data);
		*list = g_slist_delete_link(*list, *list);
	}
	return *list;
}

void process_forget_stragglers(struct process *process)
{
	g_slist_free_full(g_steal_pointer(&process->memory->stragglers), straggler_free);
}
