#include "daemon/hosts/jobs.h"

#include "daemon/hosts/wardens.h"
#include "ipc/mark.h"

struct job {
	struct fabric *fabric;
	uint32_t number;
};

static void end_job(void *context)
{
	struct job *job = context;

	wardens_kill_job(job->fabric->wardens, job->number);
	g_free(job);
}

static void handle_job(struct fabric *fabric, struct request *request, json_t *arguments)
{
	if (!request_may_last(request))
		return;

	struct job *job = g_new(struct job, 1);

	fabric->last_job = fabric->last_job % ((1U << MARK_JOB_BITS) - 1) + 1;
	*job = (struct job){ fabric, fabric->last_job };
	request_on_cancel(request, end_job, job);
	request_stream(request, json_pack("{si}", "job", job->number));
}

struct waiter {
	struct fabric *fabric;
	struct request *request;
	struct timer timer;
};

static void waiter_free(void *waiter)
{
	timer_stop(&((struct waiter *)waiter)->timer);
	g_free(waiter);
}

static void answer_if_settled(struct timer *timer)
{
	struct waiter *waiter = container_of(timer, struct waiter, timer);

	if (waiter->fabric->unsettled) {
		timer_start_after(timer, MILLISECOND);
		return;
	}
	request_reply(waiter->request, NULL);
	waiter_free(waiter);
}

static void handle_settle(struct fabric *fabric, struct request *request, json_t *arguments)
{
	struct waiter *waiter = g_new(struct waiter, 1);

	*waiter = (struct waiter){ fabric, request };
	timer_init(&waiter->timer, fabric->loop, answer_if_settled);
	request_on_cancel(request, waiter_free, waiter);
	timer_start(&waiter->timer, 0);
}

const struct request_type job_requests[] = {
	{ "job", handle_job },
	{ "settle", handle_settle },
	{ NULL },
};
