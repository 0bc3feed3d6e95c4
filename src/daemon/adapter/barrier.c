/*
 * VERBS_BARRIER: answered once every doorbell has been answered and only timers are left.
 *
 * It is a task and no before_sleep hook, since a QP in an endless RNR retry can have a timer due in
 * every turn, and then the loop never sleeps.
 */
#include "daemon/adapter/handlers.h"
#include "daemon/adapter/queues.h"

static GQueue waiting; /* the ids of clients, which may have gone since */

static void answer_doorbells(void)
{
	for (unsigned int i = 0; i < fabric.host_count; i++)
		for (GList *link = fabric.hosts[i].clients.head; link; link = link->next) {
			struct adapter_client *client = ((struct client *)link->data)->adapter;

			if (client && client->page->rung)
				process_answer_doorbell(client);
		}
}

static void reply_if_idle(struct task *task)
{
	answer_doorbells();
	engine_catch_up();
	if (!engine_is_idle() || tasks_are_scheduled()) {
		task_schedule(task);
		return;
	}
	while (waiting.length) {
		struct adapter_client *client =
			client_by_id(GPOINTER_TO_UINT(g_queue_pop_head(&waiting)));

		if (client)
			client_reply(client->client, 0, NULL, 0, NULL, 0);
	}
}

int verb_barrier(struct verb *verb)
{
	static struct task task = { .run = reply_if_idle };

	g_queue_push_tail(&waiting, GUINT_TO_POINTER(verb->client->id));
	task_schedule(&task);
	verb->replies_later = true;
	return 0;
}
