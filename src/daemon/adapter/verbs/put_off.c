/* A verb that takes memory away from peers is answered only when no straggler can write to it. */
#include "daemon/adapter/memory/permits.h"
#include "daemon/adapter/shortcut/poster.h"
#include "daemon/adapter/verbs/handlers.h"

struct put_off {
	struct process *process;
	struct verbs_reply reply;
	struct timer timer;
	uint64_t delay;
};

void put_off_forget(struct process *process)
{
	if (process->put_off)
		timer_stop(&process->put_off->timer);
	g_clear_pointer(&process->put_off, g_free);
}

static void look_again(struct timer *timer)
{
	struct put_off *put_off = container_of(timer, struct put_off, timer);
	struct process *process = put_off->process;

	if (process_has_stragglers(process)) {
		reaper_start(timer, &put_off->delay, false);
		return;
	}
	client_reply(process->client, 0, &put_off->reply, sizeof(put_off->reply), NULL, 0);
	put_off_forget(process);
}

void verb_await_stragglers(struct verb *verb)
{
	struct put_off *put_off;

	if (!process_has_stragglers(verb->owner))
		return;
	put_off = verb->owner->put_off = g_new(struct put_off, 1);
	*put_off = (struct put_off){ verb->owner, verb->reply };
	timer_init(&put_off->timer, verb->adapters->loop, look_again);
	reaper_start(&put_off->timer, &put_off->delay, true);
	verb->replies_later = true;
}
