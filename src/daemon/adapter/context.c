/* Contexts, their ports' events, and the objects that have no more to them than a count. */
#include <errno.h>

#include "daemon/adapter/explain.h"
#include "daemon/adapter/handlers.h"
#include "daemon/adapter/network.h"

struct dm {
	struct object object;
	uint64_t length;
};

/* For the two kinds of object that have a socket for events. */
static void *new_with_socket(struct verb *verb, enum object_kind kind, size_t size,
			     struct event_socket **socket)
{
	void *object;

	*socket = event_socket_new();
	if (!*socket) {
		verb_refuse(verb, ENOMEM, "the daemon could not make a socket: %s",
			    g_strerror(errno));
		return NULL;
	}
	object = object_new(verb, kind, size);
	if (object)
		verb->fd = event_socket_program_end(*socket);
	else
		event_socket_free(*socket);
	return object;
}

int verb_open(struct verb *verb)
{
	struct event_socket *socket;
	struct context *context;

	if (verb->client->host->device_removed)
		return verb_refuse(verb, ENODEV, "a fault has taken the host's adapter away");
	context = new_with_socket(verb, OBJECT_CONTEXT, sizeof(*context), &socket);
	if (!context)
		return -ENOMEM;
	context->events = socket;
	verb->reply.open.keys = verb->owner->adapter->keys->id;
	return 0;
}

void context_take_down(struct object *object)
{
	struct context *context = (struct context *)object;

	/* The newest first: a parent domain before its PD. */
	for (int kind = 0; kind < OBJECT_CONTEXT; kind++)
		while (context->objects[kind].length)
			object_destroy(g_queue_peek_tail(&context->objects[kind]));
	event_socket_free(context->events);
}

int verb_create_channel(struct verb *verb)
{
	struct event_socket *socket;
	struct channel *channel = new_with_socket(verb, OBJECT_CHANNEL, sizeof(*channel), &socket);

	if (!channel)
		return -ENOMEM;
	channel->events = socket;
	return 0;
}

void channel_take_down(struct object *object)
{
	event_socket_free(((struct channel *)object)->events);
}

int verb_query_device(struct verb *verb)
{
	const struct topology_node *info = verb->owner->client->host->node->info;

	verb->reply.device.system_guid = info->system_guid;
	verb->reply.device.vendor_id = info->vendor_id;
	verb->reply.device.device_id = info->device_id;
	return 0;
}

int verb_query_port(struct verb *verb)
{
	const struct subnet_port *port = host_port(verb->owner->client->host, verb->request.port);

	if (!port)
		return -EINVAL;
	verb->reply.port.attr = (struct ibv_port_attr){
		.state = port->state,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port->mtu,
		.gid_tbl_len = (int)port->gid_count,
		.port_cap_flags = port->capabilities,
		.max_msg_sz = LIMIT_MESSAGE,
		.bad_pkey_cntr = port->counters[COUNTER_PKEY_VIOLATIONS],
		.qkey_viol_cntr = port->counters[COUNTER_QKEY_VIOLATIONS],
		.pkey_tbl_len = port_pkey_count(),
		.lid = port->lid,
		.sm_lid = port->sm_lid,
		.lmc = port->lmc,
		.max_vl_num = 1,
		.sm_sl = port->sm_sl,
		.subnet_timeout = port->subnet_timeout,
		.active_width = link_rate_verbs_width(port->rate),
		.active_speed = link_rate_verbs_speed(port->rate),
		.phys_state = port->physical_state,
		.link_layer =
			fabric_is_roce() ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
		.flags = fabric_is_roce() ? IBV_QPF_GRH_REQUIRED : 0,
		.port_cap_flags2 = port->capabilities2,
	};
	G_STATIC_ASSERT(sizeof(port->gids) == sizeof(verb->reply.port.gids) &&
			sizeof(port->pkeys) == sizeof(verb->reply.port.pkeys));
	verb->reply.port.mbps = link_rate_mbps(port->rate);
	memcpy(verb->reply.port.gids, port->gids, sizeof(port->gids));
	memcpy(verb->reply.port.pkeys, port->pkeys, sizeof(port->pkeys));
	return 0;
}

int verb_alloc_pd(struct verb *verb)
{
	static uint32_t last_number;
	struct pd *base = verb->object->kind == OBJECT_PD ? (struct pd *)verb->object : NULL;
	struct pd *pd = object_new(verb, OBJECT_PD, sizeof(*pd));

	if (!pd)
		return -ENOMEM;
	if (!base)
		last_number = last_number % UINT32_MAX + 1;
	pd->number = verb->reply.pd = base ? base->number : last_number;
	object_hold(&pd->object, base);
	return 0;
}

int verb_alloc_dm(struct verb *verb)
{
	struct adapter *adapter = verb->owner->adapter;
	struct dm *dm;

	if (verb->request.dm_length > LIMIT_DEVICE_MEMORY - adapter->device_memory)
		return verb_refuse(verb, ENOMEM, "too little of the host's device memory is free");
	dm = object_new(verb, OBJECT_DM, sizeof(*dm));
	if (!dm)
		return -ENOMEM;
	dm->length = verb->request.dm_length;
	adapter->device_memory += dm->length;
	return 0;
}

void dm_take_down(struct object *object)
{
	object->owner->adapter->device_memory -= ((struct dm *)object)->length;
}

int verb_create_ah(struct verb *verb)
{
	const char *fault = address_fault(verb->owner->client->host, &verb->request.ah);
	struct object *ah;

	if (fault)
		return verb_refuse(verb, EINVAL, "%s", fault);
	ah = object_new(verb, OBJECT_AH, sizeof(*ah));
	if (!ah)
		return -ENOMEM;
	object_hold(ah, verb->object);
	return 0;
}

static void raise_on_port(struct subnet_port *port, enum ibv_event_type event)
{
	for (GList *link = host_of_port(port)->clients.head; link; link = link->next) {
		const struct adapter_client *owner = ((struct client *)link->data)->adapter;

		if (!owner || !owner->contexts.length)
			continue;
		for (GList *each = owner->contexts.head; each; each = each->next)
			event_socket_send(((struct context *)each->data)->events, NULL,
					  (struct event_record){ port->number, event }, 1);
		explain_port_event(owner, port, event);
	}
}

void contexts_port_changed(struct subnet_port *port, unsigned int changes)
{
	static const struct {
		enum port_change change;
		enum ibv_event_type event;
	} events[] = {
		{ PORT_LEFT_ACTIVE, IBV_EVENT_PORT_ERR },
		{ PORT_CHANGED_LID, IBV_EVENT_LID_CHANGE },
		{ PORT_CHANGED_PKEYS, IBV_EVENT_PKEY_CHANGE },
		{ PORT_CHANGED_GID, IBV_EVENT_GID_CHANGE },
		{ PORT_CHANGED_SM, IBV_EVENT_SM_CHANGE },
		{ PORT_CLIENT_REREGISTER, IBV_EVENT_CLIENT_REREGISTER },
		{ PORT_BECAME_ACTIVE, IBV_EVENT_PORT_ACTIVE },
	};

	for (size_t i = 0; host_of_port(port) && i < G_N_ELEMENTS(events); i++)
		if (changes & events[i].change)
			raise_on_port(port, events[i].event);
}
