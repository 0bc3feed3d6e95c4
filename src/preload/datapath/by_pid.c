/*
 * A write's remote iovec lies beside its permit. We take the permit, fill the iovec, check the
 * permit, the keys and the gate, and then call. The daemon voids the permit and spoils the iovec's
 * first address. So a call that begins later writes nothing, and the daemon knows of one that may
 * be under way. A read changes nothing in the peer, so it is checked afterwards.
 */
#include "preload/datapath/by_pid.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/iovec.h"
#include "preload/datapath/permit.h"

/* One call, for what comes next of each transfer. Parts are in the peer, and pieces are ours. */
struct plan {
	const struct transfer *transfers;
	struct peer *peer;
	unsigned int count;
	unsigned int part_count;
	unsigned int piece_count;
	struct iovec parts[PERMIT_PARTS];
	struct iovec pieces[MAX(MAX_PIECES, 2 * PERMIT_PARTS)];
};

/* The kernel finishes each piece before it begins the next: see transfer_next_pieces(). */
static void make_plan(struct plan *plan, const struct transfer *transfers, unsigned int count)
{
	plan->transfers = transfers;
	plan->peer = transfers->attempt->destination->peer;
	plan->count = count;
	plan->part_count = plan->piece_count = 0;
	for (unsigned int i = 0; i < count; i++) {
		size_t length;

		plan->piece_count += transfer_next_pieces(
			&transfers[i], plan->pieces + plan->piece_count, &length);
		iovec_append(plan->parts, &plan->part_count,
			     transfers[i].address + transfers[i].done, length);
	}
}

static bool is_allowed(const struct plan *plan)
{
	for (unsigned int i = 0; i < plan->count; i++)
		if (!transfer_is_allowed(&plan->transfers[i]))
			return false;
	return way_is_open(plan->peer, WAY_PID);
}

/* Returns the bytes that were copied, and leaves errno alone. */
static size_t call(long number, const struct plan *plan, const struct iovec *parts)
{
	int cause = errno;
	long copied;

	/* Orders the copy after our earlier ones, and after what the program did. */
	fence_before_kernel_copy();
	copied = syscall(number, plan->peer->pid, plan->pieces, plan->piece_count, parts,
			 plan->part_count, 0);
	if (copied >= 0)
		return copied;
	if (errno != EFAULT)
		atomic_store_explicit(&plan->peer->refuses_pid, true, memory_order_relaxed);
	errno = cause;
	return 0;
}

static uint32_t thread_id(const struct process *process)
{
	/* A forked child has another process. */
	static _Thread_local const struct process *known_in;
	static _Thread_local uint32_t id;

	if (known_in != process) {
		id = syscall(SYS_gettid);
		known_in = process;
	}
	return id;
}

/* Returns the bytes written. `*voided` says whether another try may write some. */
static size_t write_once(const struct plan *plan, bool *voided)
{
	struct process *process = plan->transfers->attempt->qp->queues.object.process;
	struct permit permit;
	struct iovec *parts;
	size_t written = 0;

	*voided = false;
	if (!permit_take(process, plan->peer, WAY_PID, thread_id(process), &permit))
		return 0;
	parts = process->page->permits.parts[permit.index];
	memcpy(parts, plan->parts, plan->part_count * sizeof(*parts));
	visit_begin(plan->peer->page);
	/* Orders the parts before the checks: we may have written over the spoiling. */
	fence_after_rmw();
	if (*permit.word == permit.value && is_allowed(plan))
		written = call(SYS_process_vm_writev, plan, parts);
	visit_end(plan->peer->page);
	*voided = *permit.word != permit.value;
	permit_return(permit.word);
	return written;
}

/* Returns the bytes that count. The peer's mutex is marked before it dies or calls exec. */
static size_t perform(const struct plan *plan, bool reads)
{
	size_t copied = 0;
	bool again = true;

	if (reads) {
		copied = call(SYS_process_vm_readv, plan, plan->parts);
		/* As in transfer_was_allowed(). */
		atomic_thread_fence(memory_order_acquire);
		return is_allowed(plan) ? copied : 0;
	}
	for (unsigned int tries = 0; !copied && again && tries < MAX_TRIES; tries++)
		copied = write_once(plan, &again);
	return copied;
}

bool copy_by_pid(struct transfer *transfer, bool reads)
{
	while (transfer->done < transfer->length) {
		struct plan plan;
		size_t copied;

		make_plan(&plan, transfer, 1);
		copied = perform(&plan, reads);
		transfer->done += copied;
		if (copied != plan.parts->iov_len)
			return false;
	}
	return true;
}

unsigned int copy_run_by_pid(const struct transfer *transfers, unsigned int count, bool reads)
{
	unsigned int done = 0;
	struct plan plan;
	size_t copied;

	make_plan(&plan, transfers, count);
	for (copied = perform(&plan, reads); done < count && copied >= transfers[done].length;
	     done++)
		copied -= transfers[done].length;
	return done;
}
