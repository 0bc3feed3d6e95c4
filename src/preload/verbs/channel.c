#include "preload/verbs/channel.h"

#include <stdlib.h>

#include "preload/datapath/arm.h"
#include "preload/datapath/arm_check.h"
#include "preload/datapath/orphan.h"
#include "preload/datapath/sleep.h"
#include "preload/verbs/context.h"

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *ibv)
{
	struct context *context = context_of(ibv);
	struct process *process = context_ready(context);
	struct channel *channel = process ? calloc(1, sizeof(*channel)) : NULL;
	struct call call;
	int error;

	if (!channel)
		return NULL;
	call_init(&call, VERBS_CREATE_CHANNEL, context->object.id, CALL_SITE);
	error = call_create(process, &call, &channel->object);
	if (error)
		return fail_with(error, channel);
	channel_open(channel, call.fd, call.reply.channel_page, false);
	channel->ibv = (struct ibv_comp_channel){ .context = ibv, .fd = channel->fd };
	return &channel->ibv;
}

struct process *channel_ready(struct channel *channel)
{
	struct context *context = context_of(channel->ibv.context);
	struct process *process = context_ready(context);
	struct call call;
	int error = 0;

	if (!process || channel->object.process == process)
		return process;
	call_init(&call, VERBS_CREATE_CHANNEL, context->object.id, 0);
	pthread_mutex_lock(&process->lock);
	if (channel->object.process != process) {
		error = call_create(process, &call, &channel->object);
		if (!error)
			channel_open(channel, call.fd, call.reply.channel_page, true);
		channel->ibv.refcnt = 0;
	}
	pthread_mutex_unlock(&process->lock);
	return error ? fail_with(error, NULL) : process;
}

/* The daemon refuses a channel in use too, and says who uses it, but only while it lives. */
static int destroy_unused(struct channel *channel, uintptr_t site)
{
	struct process *process = channel->object.process;
	int error;

	pthread_mutex_lock(&process->lock);
	error = object_destroy(&channel->object, site) ?: channel->ibv.refcnt ? EBUSY : 0;
	pthread_mutex_unlock(&process->lock);
	return error;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	struct channel *channel = channel_of(ibv);
	int error = 0;

	if (!process_inherited(channel->object.process))
		error = destroy_unused(channel, CALL_SITE);
	if (error)
		return verb_result(error);
	channel_close(channel);
	free(channel);
	return 0;
}

/*
 * The socket is at its end. It is swapped only once no CQ is owed an event, since until then the
 * channel must stay readable. Leaves the cookie 0 if the caller should read again.
 */
static int read_orphaned(struct channel *channel, struct event_record *record)
{
	struct process *process = channel->object.process;
	struct cq *cq;
	int error = 0;

	pthread_mutex_lock(&process->lock);
	process->page->alert |= ALERT_DEAD;
	LIST_FOREACH(cq, &process->cqs, link)
		if (cq->ibv.channel == &channel->ibv && orphan_take_event(cq))
			break;
	record->cookie = (uintptr_t)cq;
	if (!cq)
		error = channel_orphan(channel);
	pthread_mutex_unlock(&process->lock);
	return error;
}

static int await_event(struct channel *channel, struct event_record *record, void *note)
{
	int error;

	pthread_cleanup_push(sleep_end, note);
	error = channel_read(channel, record);
	pthread_cleanup_pop(true);
	return error;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *ibv, struct ibv_cq **cq, void **cq_context)
{
	struct channel *channel = channel_of(ibv);
	struct process *process = channel_ready(channel);
	struct event_record record = { 0 };

	if (!process)
		return -1;
	if (process->checked)
		arm_check_reading(channel);
	while (!record.cookie) {
		int error = await_event(
			channel, &record,
			sleep_begin(process, SLEEP_FOR_CQ_EVENT, channel->object.id, CALL_SITE));

		if (verb_result(error == EPIPE ? read_orphaned(channel, &record) : error))
			return -1;
	}
	*cq = (struct ibv_cq *)record.cookie;
	cq_note_event(cq_of(*cq));
	if (process->checked)
		arm_check_woken(cq_of(*cq));
	*cq_context = (*cq)->cq_context;
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	events_acknowledge(&cq->mutex, &cq->cond, &cq->comp_events_completed, count);
}
