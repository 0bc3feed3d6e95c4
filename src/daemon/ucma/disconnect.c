#include "daemon/ucma/disconnect.h"

#include "daemon/adapter/inject.h"
#include "daemon/core/scheduling.h"
#include "daemon/ucma/event.h"

#define LONGEST_HOLD (200 * MILLISECOND)
#define REVIEW_INTERVAL MILLISECOND

static bool has_unpolled_entries(const struct ucma_id *id)
{
	return id->connection &&
	       adapter_qp_has_unpolled_entries(id->port->device, id->connection->local_qpn);
}

static bool some_held_id_has_entries(const struct ucma_file *file)
{
	for (const GList *link = file->events.head; link; link = link->next) {
		const struct ucma_event *event = link->data;

		if (event->held && has_unpolled_entries(event->id))
			return true;
	}
	return false;
}

/*
 * A process that is not waiting for a CPU may be asleep in the very read that comes too early. The
 * release is a task so that the loop answers that read first.
 */
static void review(struct timer *timer)
{
	struct ucma_file *file = container_of(timer, struct ucma_file, review);

	if (clock_now(timer->loop) < file->hold_deadline && some_held_id_has_entries(file) &&
	    scheduling_is_starved(file->device_file->pid, file->cpu_time))
		timer_start_after(timer, REVIEW_INTERVAL);
	else
		task_schedule(&file->release);
}

static void release(struct task *task)
{
	ucma_events_release(container_of(task, struct ucma_file, release));
}

void ucma_peer_disconnected(struct ucma_id *id)
{
	struct ucma_file *file = id->file;

	if (!has_unpolled_entries(id)) {
		ucma_event_add(id, RDMA_CM_EVENT_DISCONNECTED, 0);
		return;
	}
	ucma_event_add_held(id, RDMA_CM_EVENT_DISCONNECTED, 0);
	file->cpu_time = scheduling_cpu_time(file->device_file->pid);
	if (timer_running(&file->review))
		return;
	file->hold_deadline = clock_now(id->fabric->loop) + LONGEST_HOLD;
	timer_start_after(&file->review, 0);
}

void ucma_disconnects_init(struct ucma_file *file)
{
	struct loop *loop = file->device_file->host->fabric->loop;

	timer_init(&file->review, loop, review);
	task_init(&file->release, loop, release);
}

void ucma_disconnects_clear(struct ucma_file *file)
{
	timer_stop(&file->review);
	task_cancel(&file->release);
}
