/*
 * The event for entries that were in a CQ when it was armed. It is raised if they are still there
 * once the program has had time to poll them; arm() in the library says why it waits for that.
 */
#include "daemon/adapter/queues.h"
#include "daemon/scheduling.h"

#define TICK MILLISECOND

enum {
	MOST_TICKS = 200 /* for a process that is starved of a CPU */
};

struct look {
	struct adapter_client *client;
	bool any;
};

static bool is_armed_over_entries(const struct cq *cq, uint32_t head)
{
	uint32_t arm = cq->ring.shared->notify & CQ_ARM_MASK;

	return arm && cq_holds_entry(&cq->ring, head, !(arm & CQ_ARM_ANY));
}

static void look_at_cq(void *context, uint32_t handle)
{
	struct look *look = context;
	struct cq *cq = cq_at(look->client, handle);
	pid_t pid = look->client->client->pid;
	uint32_t head;

	look->any = true;
	if (!cq)
		return;
	head = cq_position(cq->ring.shared->head);
	if (!is_armed_over_entries(cq, head)) {
		cq->arming.ticks = 0;
	} else if (!cq->arming.ticks || head != cq->arming.head) {
		cq->arming = (struct arming){ 1, head, scheduling_cpu_time(pid) };
	} else if (++cq->arming.ticks == MOST_TICKS ||
		   !scheduling_is_starved(pid, cq->arming.cpu_time)) {
		cq->arming.ticks = 0;
		cq_fire(cq->ring.shared, true);
		cq_deliver(cq);
	}
	if (cq->arming.ticks)
		object_set_add(&look->client->page->armed_cqs, handle);
}

/* The library adds to the set and then reads `watching_arms`; we go in the opposite order. */
static void on_tick(struct timer *timer)
{
	struct look look = { container_of(timer, struct adapter_client, arming_tick) };
	struct process_page *page = look.client->page;

	page->watching_arms = false;
	object_set_visit(&page->armed_cqs, look.client->objects->len, true, look_at_cq, &look);
	if (!look.any)
		return;
	page->watching_arms = true;
	timer_start(timer, clock_now() + TICK);
}

void arming_watch(struct adapter_client *client)
{
	client->arming_tick.fire = on_tick;
	if (!timer_running(&client->arming_tick))
		timer_start(&client->arming_tick, clock_now());
}
