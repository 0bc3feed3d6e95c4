#include "preload/datapath/arm_check.h"

#include <fcntl.h>
#include <sys/resource.h>

static long sleeps_of_thread(void)
{
	struct rusage usage;

	return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_nvcsw;
}

void arm_check_found_empty(struct cq *cq)
{
	pthread_mutex_lock(&cq->lock);
	cq->arm_check.emptied_at = cq->position;
	cq->arm_check.site = 0;
	pthread_mutex_unlock(&cq->lock);
}

/* An arming is suspect if the race has been lost, or if it ends a loop that drained the CQ. */
void arm_check_arming(struct cq *cq, uintptr_t site)
{
	const struct process *process = cq->object.process;
	struct arm_check *check = &cq->arm_check;

	site = site_of_user(site);
	pthread_mutex_lock(&cq->lock);
	check->over_entries = cq_holds_entry(&cq->ring, cq->position, false);
	check->site = check->over_entries || (cq->position && check->emptied_at == cq->position)
			      ? site
			      : 0;
	check->position = cq->position;
	check->thread = pthread_self();
	check->sleeps = sleeps_of_thread();
	check->sends = process->sends;
	check->posts = process->posts;
	pthread_mutex_unlock(&cq->lock);
}

/* A send since the arming may be what asks for the completion, which then cannot have been early.
 */
static void judge(struct cq *cq, bool must_have_slept)
{
	struct process *process = cq->object.process;
	struct arm_check check;
	struct call call;
	bool missed;

	pthread_mutex_lock(&cq->lock);
	check = cq->arm_check;
	missed = check.site && check.position == cq->position &&
		 pthread_equal(check.thread, pthread_self());
	if (missed)
		cq->arm_check.site = 0;
	pthread_mutex_unlock(&cq->lock);
	if (!missed || (!check.over_entries && check.sends != process->sends))
		return;
	/* Each post sleeps too, for the daemon's answer. */
	if (must_have_slept &&
	    (check.posts != process->posts || check.sleeps == sleeps_of_thread()))
		return;
	call_init(&call, VERBS_UNPOLLED, cq->object.id, check.site);
	call.request.over_entries = check.over_entries;
	call_daemon(process, &call);
}

void arm_check_reading(const struct channel *channel)
{
	struct process *process = channel->object.process;
	struct cq *cq;

	if (fcntl(channel->ibv.fd, F_GETFL) & O_NONBLOCK)
		return;
	pthread_mutex_lock(&process->lock);
	LIST_FOREACH(cq, &process->cqs, link)
		if (cq->ibv.channel == &channel->ibv)
			judge(cq, false);
	pthread_mutex_unlock(&process->lock);
}

void arm_check_woken(struct cq *cq)
{
	judge(cq, true);
}
