#include <sys/param.h>
#include <unistd.h>

#include "daemon/adapter/objects/context.h"

const struct object_kind_info object_kinds[OBJECT_KINDS] = {
	[OBJECT_QP] = { "QP", "ibv_destroy_qp" },
	[OBJECT_XRC_QP] = { "QP", "ibv_destroy_qp" },
	[OBJECT_SRQ] = { "SRQ", "ibv_destroy_srq" },
	[OBJECT_MW] = { "memory window", "ibv_dealloc_mw" },
	[OBJECT_MR] = { "memory region", "ibv_dereg_mr" },
	[OBJECT_AH] = { "address handle", "ibv_destroy_ah" },
	[OBJECT_DM] = { "device memory", "ibv_free_dm" },
	[OBJECT_CQ] = { "CQ", "ibv_destroy_cq" },
	[OBJECT_CHANNEL] = { "completion channel", "ibv_destroy_comp_channel" },
	[OBJECT_XRCD] = { "XRC domain", "ibv_close_xrcd" },
	[OBJECT_PD] = { "PD", "ibv_dealloc_pd" },
	[OBJECT_CONTEXT] = { "context", "ibv_close_device" },
};

static GQueue *list_of(struct object *object)
{
	return object->kind == OBJECT_CONTEXT ? &object->owner->contexts
					      : &object->context->objects[object->kind];
}

static uint32_t take_id(struct process *owner)
{
	GArray *spares = owner->spare_ids;
	uint32_t id;

	if (!spares->len) {
		g_ptr_array_add(owner->objects, NULL);
		return owner->objects->len - 1;
	}
	id = g_array_index(spares, uint32_t, spares->len - 1);
	g_array_set_size(spares, spares->len - 1);
	return id;
}

void object_add(struct object *object)
{
	object->id = take_id(object->owner);
	object->serial = object->adapter->next_serials[object->kind]++;
	object->link.data = object;
	object->owner->objects->pdata[object->id] = object;
	object->adapter->counts[object->kind]++;
	g_queue_push_tail_link(list_of(object), &object->link);
}

GPtrArray *adapter_objects(const struct adapter *adapter, enum object_kind kind)
{
	GPtrArray *found = g_ptr_array_new();

	for (GList *link = adapter ? adapter_host(adapter)->clients.head : NULL; link;
	     link = link->next) {
		const struct process *owner = ((struct client *)link->data)->process;

		for (uint32_t id = 1; owner && id < owner->objects->len; id++) {
			struct object *object = object_of_kind(owner, id, kind);

			if (object && object->adapter == adapter)
				g_ptr_array_add(found, object);
		}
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

uint64_t pages_spanned(uint64_t address, uint64_t length)
{
	uint64_t page = getpagesize();

	return roundup(address % page + length, page);
}

bool host_limits_pinning(const struct host *host)
{
	MODULES_WITH(host->fabric, module, limits_pinning)
		if (module->limits_pinning(host))
			return true;
	return false;
}

void object_pin(struct object *object, uint64_t bytes)
{
	object->owner->pinned += bytes - object->pinned;
	object->pinned = bytes;
}

void object_raise(struct object *object, enum ibv_event_type type)
{
	TRACE(object->adapter->all, object_event, object, type);
	event_socket_send(object->context->events, &object->async,
			  (struct event_record){ object->cookie, type }, 1);
}

void object_free(struct object *object)
{
	struct process *owner = object->owner;

	TRACE(owner->adapters, object_freed, object);
	for (int i = 0; i < MAX_HOLDS; i++)
		object_release(object, object->holds[i]);
	object_pin(object, 0);
	g_queue_unlink(list_of(object), &object->link);
	object->adapter->counts[object->kind]--;
	owner->objects->pdata[object->id] = NULL;
	g_array_append_val(owner->spare_ids, object->id);
	g_free(object);
}
