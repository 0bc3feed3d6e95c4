/* Completion channels. */
#include <stdlib.h>

#include "preload/verbs/queues.h"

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
	event_socket_init(&channel->socket, call.fd);
	channel->ibv = (struct ibv_comp_channel){ .context = ibv, .fd = call.fd };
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
			event_socket_replace(&channel->socket, call.fd);
		channel->ibv.refcnt = 0;
	}
	pthread_mutex_unlock(&process->lock);
	return error ? fail_with(error, NULL) : process;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	struct channel *channel = channel_of(ibv);
	int error = 0;

	if (!process_inherited(channel->object.process))
		error = object_destroy(&channel->object, CALL_SITE);
	if (error)
		return verb_result(error);
	event_socket_close(&channel->socket);
	free(channel);
	return 0;
}

/*
 * With the daemon gone and the process's lock held: fires the CQ if it should, and returns whether
 * an event is owed, counting it as delivered.
 */
static bool take_owed_event(struct cq *cq)
{
	struct cq_shared *shared = cq->ring.shared;
	uint32_t fired;

	if (orphan_has_work(cq))
		cq_fire(shared, true);
	fired = shared->notify & ~CQ_ARM_MASK;
	return atomic_exchange(&shared->delivered, fired) != fired;
}

void channel_wake_orphan(struct cq *cq)
{
	struct process *process = cq->object.process;
	struct event_socket *socket;

	if (!cq->ibv.channel)
		return;
	socket = &channel_of(cq->ibv.channel)->socket;
	pthread_mutex_lock(&process->lock);
	/* Until the swap the socket is at its end, and its reader looks at every CQ. */
	if (private_fd_valid(&socket->stand_in) && take_owed_event(cq))
		event_socket_write(socket, &(struct event_record){ .cookie = (uintptr_t)cq });
	pthread_mutex_unlock(&process->lock);
}

/*
 * The socket is at its end. It is swapped only once no CQ is owed an event, since that takes it
 * out of any epoll set. Leaves the cookie 0 if the caller should read again.
 */
static int read_orphaned(struct channel *channel, struct event_record *record)
{
	struct process *process = channel->object.process;
	struct cq *cq;
	int error = 0;

	pthread_mutex_lock(&process->lock);
	process->page->alert |= ALERT_DEAD;
	LIST_FOREACH(cq, &process->cqs, link)
		if (cq->ibv.channel == &channel->ibv && take_owed_event(cq))
			break;
	record->cookie = (uintptr_t)cq;
	if (!cq)
		error = event_socket_orphan(&channel->socket);
	pthread_mutex_unlock(&process->lock);
	return error;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *ibv, struct ibv_cq **cq, void **cq_context)
{
	struct channel *channel = channel_of(ibv);
	struct event_record record = { 0 };

	if (!channel_ready(channel))
		return -1;
	while (!record.cookie) {
		int error = event_socket_read(&channel->socket, &record);

		if (verb_result(error == EPIPE ? read_orphaned(channel, &record) : error))
			return -1;
	}
	*cq = (struct ibv_cq *)record.cookie;
	cq_note_event(cq_of(*cq));
	*cq_context = (*cq)->cq_context;
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	events_acknowledge(&cq->mutex, &cq->cond, &cq->comp_events_completed, count);
}
