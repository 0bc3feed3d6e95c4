/* Asynchronous events. */
#include "preload/verbs/context.h"

/* The daemon's death is the device's: one DEVICE_FATAL, and then silence. */
static int read_event(struct context *context, struct event_record *record)
{
	struct process *process = context->object.process;

	for (;;) {
		int error = event_socket_read(&context->async, record, 0);
		bool tell;

		if (error != EPIPE)
			return error;
		pthread_mutex_lock(&process->lock);
		process->page->alert |= ALERT_DEAD;
		error = event_socket_orphan(&context->async);
		tell = !context->told_fatal;
		context->told_fatal = true;
		pthread_mutex_unlock(&process->lock);
		if (tell)
			*record = (struct event_record){ .type = IBV_EVENT_DEVICE_FATAL };
		if (tell || error)
			return tell ? 0 : error;
	}
}

enum element {
	ELEMENT_PORT,
	ELEMENT_CQ,
	ELEMENT_SRQ,
	ELEMENT_QP
};

static enum element element_of(enum ibv_event_type type)
{
	switch (type) {
	case IBV_EVENT_CQ_ERR:
		return ELEMENT_CQ;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return ELEMENT_SRQ;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return ELEMENT_QP;
	default:
		return ELEMENT_PORT;
	}
}

EXPORT int ibv_get_async_event(struct ibv_context *ibv, struct ibv_async_event *event)
{
	struct context *context = context_of(ibv);
	struct event_record record;

	if (!context_ready(context) || verb_result(read_event(context, &record)))
		return -1;
	*event = (struct ibv_async_event){ .event_type = record.type };
	if (element_of(record.type) == ELEMENT_PORT)
		event->element.port_num = (int)record.cookie;
	else
		event->element.qp = (void *)record.cookie;
	return 0;
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct ibv_srq *srq = event->element.srq;
	struct ibv_cq *cq = event->element.cq;
	struct ibv_qp *qp = event->element.qp;

	switch (element_of(event->event_type)) {
	case ELEMENT_CQ:
		events_acknowledge(&cq->mutex, &cq->cond, &cq->async_events_completed, 1);
		break;
	case ELEMENT_SRQ:
		events_acknowledge(&srq->mutex, &srq->cond, &srq->events_completed, 1);
		break;
	case ELEMENT_QP:
		events_acknowledge(&qp->mutex, &qp->cond, &qp->events_completed, 1);
		break;
	case ELEMENT_PORT:
		break;
	}
}
