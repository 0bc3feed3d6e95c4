/*
 * VERBS_BARRIER: answered once every doorbell has been answered and only timers are left.
 *
 * It is a task and no before_sleep hook, since a QP in an endless RNR retry can have a timer due in
 * every turn, and then the loop never sleeps.
 */
#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/verbs/handlers.h"

static void answer_doorbell(void *id, void *process, void *unused)
{
	if (((struct process *)process)->page->rung)
		process_answer_doorbell(process);
}

static void reply_if_idle(struct task *task)
{
	struct adapters *adapters = container_of(task, struct adapters, barrier);

	g_hash_table_foreach(adapters->processes, answer_doorbell, NULL);
	engines_catch_up(adapters);
	if (adapters->engines->ready.length || loop_has_other_tasks(adapters->loop)) {
		task_schedule(task);
		return;
	}
	while (adapters->at_barrier.length) {
		struct process *process = process_by_id(
			adapters, GPOINTER_TO_UINT(g_queue_pop_head(&adapters->at_barrier)));

		if (process)
			client_reply(process->client, 0, NULL, 0, NULL, 0);
	}
}

int verb_barrier(struct verb *verb)
{
	struct adapters *adapters = verb->adapters;

	if (!adapters->at_barrier.length) {
		task_init(&adapters->barrier, adapters->loop, reply_if_idle);
		task_schedule(&adapters->barrier);
	}
	g_queue_push_tail(&adapters->at_barrier, GUINT_TO_POINTER(verb->client->id));
	verb->replies_later = true;
	return 0;
}
