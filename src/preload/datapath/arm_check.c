#include "preload/datapath/arm_check.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <time.h>

#include "preload/datapath/wait.h"

static long sleeps_of_thread(void)
{
	struct rusage usage;

	return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_nvcsw;
}

/* False if a signal has cut it short. */
static bool await_racer(void)
{
	struct timespec time = { .tv_nsec = (long)wait_rules[WAIT_FOR_RACER].limit };

	return !clock_nanosleep(CLOCK_MONOTONIC, 0, &time, NULL);
}

void arm_check_found_empty(struct cq *cq)
{
	pthread_mutex_lock(&cq->lock);
	cq->arm_check.emptied_at = cq->position;
	cq->arm_check.site = 0;
	pthread_mutex_unlock(&cq->lock);
}

/* With the lock held: the position that the next completion will have. */
static uint32_t end_of(const struct cq *cq)
{
	uint32_t end = cq->position;

	while (end - cq->position <= cq->ring.mask && cq_kind_at(&cq->ring, end))
		end++;
	return end;
}

static bool is_drained(struct cq *cq)
{
	pthread_mutex_lock(&cq->lock);

	bool drained = cq->position && cq->arm_check.emptied_at == end_of(cq);

	pthread_mutex_unlock(&cq->lock);
	return drained;
}

/*
 * Only a race that is lost is suspect: a program that arms an empty CQ may know that nothing comes
 * until it has told its peer. So a completion that is on its way is given time to win.
 */
void arm_check_arming(struct cq *cq, bool solicited_only, uintptr_t site)
{
	const struct process *process = cq->object.process;
	struct arm_check *check = &cq->arm_check;
	int cancelling;

	site = site_of_user(site);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
	if (is_drained(cq))
		await_racer();
	pthread_setcancelstate(cancelling, NULL);
	pthread_mutex_lock(&cq->lock);
	check->site = cq_holds_entry(&cq->ring, cq->position, solicited_only) ? site : 0;
	check->position = cq->position;
	check->end = end_of(cq);
	check->thread = pthread_self();
	check->sleeps = sleeps_of_thread();
	check->sends = process->sends;
	check->posts = process->posts;
	pthread_mutex_unlock(&cq->lock);
}

/* With the lock held. A send since the arming may ask for a completion, however long that takes. */
static bool is_suspect(const struct cq *cq)
{
	const struct arm_check *check = &cq->arm_check;

	return check->site && check->site != check->reported &&
	       pthread_equal(check->thread, pthread_self()) && check->position == cq->position &&
	       check->end == end_of(cq) && check->sends == cq->object.process->sends;
}

/*
 * With the process's lock held: the channel's CQ whose completion this thread would sleep through.
 * NULL if there is none, or if another holds a completion, whose event may end the sleep.
 */
static struct cq *find_neglected(const struct channel *channel)
{
	struct cq *cq, *neglected = NULL;
	bool has_other = false;

	LIST_FOREACH(cq, &channel->object.process->cqs, link) {
		if (cq->ibv.channel != &channel->ibv)
			continue;
		pthread_mutex_lock(&cq->lock);
		if (is_suspect(cq))
			neglected = cq;
		else
			has_other |= cq_holds_entry(&cq->ring, cq->position, false);
		pthread_mutex_unlock(&cq->lock);
	}
	return has_other ? NULL : neglected;
}

static void report(struct cq *cq)
{
	struct call call;

	pthread_mutex_lock(&cq->lock);
	cq->arm_check.reported = cq->arm_check.site;
	call_init(&call, VERBS_UNPOLLED, cq->object.id, cq->arm_check.site);
	pthread_mutex_unlock(&cq->lock);
	call_daemon(cq->object.process, &call);
}

/* The thread sleeps here as it would on an adapter that raises no event for an old completion. */
static void judge(const struct channel *channel)
{
	struct process *process = channel->object.process;
	bool neglects;
	uint64_t left = wait_rules[WAIT_WHILE_UNSEEN].limit / wait_rules[WAIT_FOR_RACER].limit;

	do {
		pthread_mutex_lock(&process->lock);

		struct cq *cq = find_neglected(channel);

		neglects = cq;
		if (cq && !left)
			report(cq);
		pthread_mutex_unlock(&process->lock);
	} while (neglects && left-- && await_racer());
}

void arm_check_reading(const struct channel *channel)
{
	if (!(fcntl(channel->ibv.fd, F_GETFL) & O_NONBLOCK))
		judge(channel);
}

/* Each post sleeps too, for the daemon's answer. The event is taken, so the call must return. */
void arm_check_woken(struct cq *cq)
{
	int cancelling;

	pthread_mutex_lock(&cq->lock);

	bool has_slept = is_suspect(cq) && cq->arm_check.posts == cq->object.process->posts &&
			 cq->arm_check.sleeps != sleeps_of_thread();

	pthread_mutex_unlock(&cq->lock);
	if (!has_slept)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
	judge(channel_of(cq->ibv.channel));
	pthread_setcancelstate(cancelling, NULL);
}
