#include "daemon/adapter/object.h"

#include <errno.h>

#include "daemon/adapter/check.h"
#include "daemon/adapter/event_socket.h"
#include "daemon/adapter/handlers.h"
#include "daemon/adapter/queues.h"

static const struct kind {
	const char *name;
	const char *verb;   /* that destroys one */
	unsigned int limit; /* on a host; 0 for none */
	void (*take_down)(struct object *object);
} kinds[OBJECT_KINDS] = {
	/* QPs count themselves, since an XRC receive QP is no process's object. */
	[OBJECT_QP] = { "QP", "ibv_destroy_qp", 0, qp_take_down },
	[OBJECT_XRC_QP] = { "QP", "ibv_destroy_qp", 0, xrc_qp_take_down },
	[OBJECT_SRQ] = { "SRQ", "ibv_destroy_srq", LIMIT_SRQ, srq_take_down },
	[OBJECT_MW] = { "memory window", "ibv_dealloc_mw", LIMIT_MW, region_take_down },
	[OBJECT_MR] = { "memory region", "ibv_dereg_mr", LIMIT_MR, region_take_down },
	[OBJECT_AH] = { "address handle", "ibv_destroy_ah", LIMIT_AH },
	[OBJECT_DM] = { "device memory", "ibv_free_dm", 0, dm_take_down },
	[OBJECT_CQ] = { "CQ", "ibv_destroy_cq", LIMIT_CQ, cq_take_down },
	[OBJECT_CHANNEL] = { "completion channel", "ibv_destroy_comp_channel", 0,
			     channel_take_down },
	[OBJECT_XRCD] = { "XRC domain", "ibv_close_xrcd", 0, xrcd_take_down },
	[OBJECT_PD] = { "PD", "ibv_dealloc_pd", LIMIT_PD },
	[OBJECT_CONTEXT] = { "context", "ibv_close_device", 0, context_take_down },
};

const char *object_kind_name(enum object_kind kind)
{
	return kinds[kind].name;
}

const char *object_destroy_verb(enum object_kind kind)
{
	return kinds[kind].verb;
}

void *verb_find(const struct verb *verb, uint32_t handle, enum object_kind kind)
{
	struct object *object = object_at(verb->owner, handle);

	return object && object->kind == kind && object->context == verb->object->context ? object
											  : NULL;
}

static GQueue *list_of(struct object *object)
{
	return object->kind == OBJECT_CONTEXT ? &object->owner->contexts
					      : &object->context->objects[object->kind];
}

static uint32_t take_handle(struct adapter_client *owner)
{
	GArray *spares = owner->spare_handles;
	uint32_t handle;

	if (!spares->len) {
		g_ptr_array_add(owner->objects, NULL);
		return owner->objects->len - 1;
	}
	handle = g_array_index(spares, uint32_t, spares->len - 1);
	g_array_set_size(spares, spares->len - 1);
	return handle;
}

void *object_new(struct verb *verb, enum object_kind kind, size_t size)
{
	struct adapter_client *owner = verb->owner;
	struct object *object;

	if (kinds[kind].limit && owner->adapter->counts[kind] == kinds[kind].limit) {
		verb_refuse(verb, ENOMEM, "the host is at its limit of %u %ss", kinds[kind].limit,
			    kinds[kind].name);
		return NULL;
	}
	if (!owner->spare_handles->len && owner->objects->len == LIMIT_OBJECTS) {
		verb_refuse(verb, ENOMEM, "the process is at its limit of %u objects",
			    LIMIT_OBJECTS - 1);
		return NULL;
	}
	object = g_malloc0(size);
	*object = (struct object){
		.kind = kind,
		.handle = take_handle(owner),
		.owner = owner,
		.context =
			kind == OBJECT_CONTEXT ? (struct context *)object : verb->object->context,
		.cookie = verb->request.cookie,
		.site = verb->request.site,
		.link.data = object,
	};
	owner->objects->pdata[object->handle] = object;
	owner->adapter->counts[kind]++;
	g_queue_push_tail_link(list_of(object), &object->link);
	verb->reply.object_id = object->handle;
	return object;
}

struct block *verb_new_block(struct verb *verb, enum block_kind kind, size_t size)
{
	struct block *block = block_new(verb->owner->arena, kind, size);

	if (!block)
		verb_refuse(verb, ENOMEM, "the daemon could not get shared memory: %s",
			    g_strerror(errno));
	return block;
}

GPtrArray *host_objects(const struct host *host, enum object_kind kind)
{
	GPtrArray *found = g_ptr_array_new();

	for (GList *link = host->clients.head; link; link = link->next) {
		const struct adapter_client *owner = ((struct client *)link->data)->adapter;

		for (uint32_t handle = 1; owner && handle < owner->objects->len; handle++)
			if (object_at(owner, handle) && object_at(owner, handle)->kind == kind)
				g_ptr_array_add(found, object_at(owner, handle));
	}
	return found;
}

static struct object **hold_of(struct object *user, const struct object *used)
{
	struct object **hold = user->holds;

	while (*hold != used)
		hold++;
	return hold;
}

void object_hold(struct object *user, void *used)
{
	if (!used)
		return;
	*hold_of(user, NULL) = used;
	((struct object *)used)->users++;
}

void object_release(struct object *user, void *used)
{
	if (!used)
		return;
	*hold_of(user, used) = NULL;
	((struct object *)used)->users--;
}

void object_raise(struct object *object, enum ibv_event_type type)
{
	check_note_event(object, type);
	event_socket_send(object->context->events, &object->async,
			  (struct event_record){ object->cookie, type }, 1);
}

void object_free(struct object *object)
{
	struct adapter_client *owner = object->owner;

	for (int i = 0; i < MAX_HOLDS; i++)
		object_release(object, object->holds[i]);
	g_queue_unlink(list_of(object), &object->link);
	owner->adapter->counts[object->kind]--;
	owner->objects->pdata[object->handle] = NULL;
	g_array_append_val(owner->spare_handles, object->handle);
	g_free(object);
}

static void take_down(struct object *object)
{
	if (kinds[object->kind].take_down)
		kinds[object->kind].take_down(object);
}

void object_destroy(struct object *object)
{
	check_events_were_read(object);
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

	if (object->users)
		return verb_refuse(verb, EBUSY, "the %s is still in use (%u %s)",
				   kinds[object->kind].name, object->users,
				   object->kind == OBJECT_QP ? "multicast groups" : "objects");
	check_events_were_read(object);
	object->site = verb->request.site;
	take_down(object);
	if (object->kind != OBJECT_CONTEXT)
		withdraw_events(verb);
	object_free(object);
	return 0;
}
