/*
 * process_vm_readv() and process_vm_writev(). The kernel may forbid them, and they name a process
 * by its pid, which names other memory once it has called exec or died. The process's mutex is
 * marked before either.
 */
#include "daemon/adapter/memory/private.h"

static bool is_unmarked(const struct process *process)
{
	return robust_word(&process->page->alive) & FUTEX_TID_MASK;
}

/* A guest is not trusted to say that it is about to become a more privileged program. */
bool reaches_by_pid(const struct process *process)
{
	return process->client->pid && !process->client->guest && !process->memory->only_by_mem_fd;
}

static size_t bytes_copied(struct process *process, ssize_t result)
{
	process->memory->only_by_mem_fd = result < 0 && errno != EFAULT;
	return MAX(result, 0);
}

bool read_by_pid(struct process *process, uint64_t address, void *to, size_t length)
{
	struct iovec local = { to, length };
	struct iovec remote = { (void *)address, length };
	size_t read;

	if (!reaches_by_pid(process))
		return false;
	/* Orders the copy after our earlier ones. The second orders it before the check. */
	fence_before_kernel_copy();
	read = bytes_copied(process,
			    process_vm_readv(process->client->pid, &local, 1, &remote, 1, 0));
	atomic_thread_fence(memory_order_acquire);
	return read == length && is_unmarked(process);
}

/* We count as a visitor, so a process that is about to call exec asks us first, and so waits. */
size_t write_by_pid(struct process *process, const struct iovec *pieces, unsigned int piece_count,
		    const struct iovec *parts, unsigned int part_count)
{
	size_t written = 0;

	if (!reaches_by_pid(process))
		return 0;
	visit_begin(process->page);
	/* Orders the copy after our earlier ones. */
	fence_before_kernel_copy();
	if (!(process->page->closed_ways & WAY_PID) && is_unmarked(process))
		written =
			bytes_copied(process, process_vm_writev(process->client->pid, pieces,
								piece_count, parts, part_count, 0));
	visit_end(process->page);
	return written;
}
