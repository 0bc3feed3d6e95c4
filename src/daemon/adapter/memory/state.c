/* Making and freeing what memory/ keeps for the fabric, for a process and for a QP. */
#include <inttypes.h>

#include "daemon/adapter/memory/mem_fd.h"
#include "daemon/adapter/memory/permits.h"
#include "daemon/adapter/memory/private.h"

void memory_start(struct adapters *adapters, void (*landed)(struct qp *qp))
{
	const struct fabric *fabric = adapters->fabric;
	uint64_t seed = fabric->options.seed;

	adapters->memory = g_new0(struct memory, 1);
	adapters->memory->landed = landed;
	if (!fabric->options.weak_ordering)
		return;
	adapters->memory->dice = g_rand_new_with_seed_array((uint32_t[]){ seed, seed >> 32 }, 2);
	event_log(fabric->log, &(struct event){ .kind = "ordering", .cause = "weak" },
		  "ordering is weak, with --seed %" PRIu64, seed);
}

void memory_stop(struct adapters *adapters)
{
	g_clear_pointer(&adapters->memory->dice, g_rand_free);
	g_clear_pointer(&adapters->memory, g_free);
}

void memory_add_process(struct process *process)
{
	process->memory = g_new(struct process_memory, 1);
	*process->memory = (struct process_memory){
		.maps = -1,
		.mem_fds = g_hash_table_new(NULL, NULL),
		.reachable = g_hash_table_new(NULL, NULL),
	};
}

void memory_remove_process(struct process *process)
{
	mem_fds_close(process);
	process_forget_stragglers(process);
	memory_set_maps(process, -1);
	g_hash_table_unref(process->memory->mem_fds);
	g_hash_table_unref(process->memory->reachable);
	g_clear_pointer(&process->memory, g_free);
}

void memory_add_qp(struct qp *qp)
{
	qp->memory = g_new0(struct qp_memory, 1);
}

void memory_remove_qp(struct qp *qp)
{
	memory_forget(qp);
	g_clear_pointer(&qp->memory, g_free);
}
