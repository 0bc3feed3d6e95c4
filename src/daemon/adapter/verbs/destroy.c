/* Destroying objects. Each kind is first taken down by its own file. */
#include <errno.h>

#include "daemon/adapter/objects/allowance.h"
#include "daemon/adapter/objects/cq.h"
#include "daemon/adapter/objects/lease.h"
#include "daemon/adapter/verbs/handlers.h"

static void context_take_down(struct object *object)
{
	struct context *context = (struct context *)object;

	leases_adopt(object->adapter, context);
	/* The newest first: a parent domain before its PD. */
	for (int kind = 0; kind < OBJECT_CONTEXT; kind++)
		while (context->objects[kind].length)
			object_destroy(g_queue_peek_tail(&context->objects[kind]));
	leases_end(context);
	event_socket_free(context->events);
}

static void take_down(struct object *object)
{
	static void (*const by_kind[OBJECT_KINDS])(struct object * object) = {
		[OBJECT_QP] = qp_take_down,	[OBJECT_XRC_QP] = xrc_qp_take_down,
		[OBJECT_SRQ] = srq_take_down,	[OBJECT_MW] = region_take_down,
		[OBJECT_MR] = region_take_down, [OBJECT_DM] = dm_take_down,
		[OBJECT_CQ] = cq_take_down,	[OBJECT_CHANNEL] = channel_take_down,
		[OBJECT_XRCD] = xrcd_take_down, [OBJECT_CONTEXT] = context_take_down,
		[OBJECT_PD] = allowances_end,
	};

	if (by_kind[object->kind])
		by_kind[object->kind](object);
}

void object_destroy(struct object *object)
{
	TRACE(object->adapter->all, object_ending, object);
	object->site = 0;
	take_down(object);
	object_free(object);
}

/* As in Linux, events that the program has not read go with their object. */
static void withdraw_events(struct verb *verb)
{
	struct object *object = verb->object;
	struct cq *cq = object->kind == OBJECT_CQ ? (struct cq *)object : NULL;

	verb->reply.destroy.async_events =
		event_socket_withdraw(object->context->events, &object->async, object->cookie,
				      verb->request.destroy.async_events);
	if (cq && cq->channel)
		verb->reply.destroy.completion_events =
			event_socket_withdraw(cq->channel->events, &cq->notified, object->cookie,
					      verb->request.destroy.completion_events);
}

int verb_destroy(struct verb *verb)
{
	struct object *object = verb->object;

	if (object->kind == OBJECT_PD) {
		allowances_withdraw(object->owner);
		leases_adopt(object->adapter, object->context);
	}
	if (object->users)
		return verb_refuse(verb, EBUSY, "the %s is still in use (%u %s%s)",
				   object_kinds[object->kind].name, object->users,
				   object->kind == OBJECT_QP ? "multicast group" : "object",
				   object->users == 1 ? "" : "s");
	TRACE(object->adapter->all, object_ending, object);
	object->site = verb->request.site;
	take_down(object);
	if (object->kind != OBJECT_CONTEXT)
		withdraw_events(verb);
	object_free(object);
	return 0;
}
