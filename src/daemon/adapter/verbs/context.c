/* Contexts, and the objects that have no more to them than a count. */
#include <errno.h>
#include <inttypes.h>

#include "daemon/adapter/objects/address.h"
#include "daemon/adapter/objects/allowance.h"
#include "daemon/adapter/objects/event_pipe.h"
#include "daemon/adapter/verbs/handlers.h"

struct dm {
	struct object object;
	uint64_t length;
};

/* Its program's end goes with the reply. NULL, with the reason given, is -ENOMEM. */
static struct event_socket *new_socket(struct verb *verb)
{
	struct event_socket *socket = event_socket_new(verb->adapters->loop);

	if (socket)
		verb->fd = event_socket_program_end(socket);
	else
		verb_refuse(verb, ENOMEM, "the daemon could not make a socket: %s",
			    g_strerror(errno));
	return socket;
}

int verb_open(struct verb *verb)
{
	const struct host *host = verb->client->host;
	struct device *device;
	struct event_socket *socket;
	struct context *context;

	if (verb->request.device >= host->device_count)
		return verb_refuse(verb, ENODEV, "the host has no such adapter");
	device = &host->devices[verb->request.device];
	if (device->removed)
		return verb_refuse(verb, ENODEV, "a fault has taken the host's adapter away");
	if (!adapter_get(verb->adapters, device))
		return verb_refuse(verb, ENOMEM, "the daemon is out of memory or descriptors: %s",
				   g_strerror(errno));
	verb->reply.open.keys = device->adapter->keys->id;
	socket = new_socket(verb);
	context = socket ? verb_new_context(verb, device->adapter) : NULL;
	if (!context) {
		g_clear_pointer(&socket, event_socket_free);
		return -ENOMEM;
	}
	context->events = socket;
	return 0;
}

int verb_create_channel(struct verb *verb)
{
	struct event_socket *socket = new_socket(verb);
	struct channel *channel =
		socket ? verb_new_object(verb, OBJECT_CHANNEL, sizeof(*channel)) : NULL;

	if (!channel) {
		g_clear_pointer(&socket, event_socket_free);
		return -ENOMEM;
	}
	channel->events = socket;
	channel_take_page(channel);
	verb->reply.channel_page = channel->page_index;
	return 0;
}

void channel_take_down(struct object *object)
{
	channel_give_back_page((struct channel *)object);
	event_socket_free(((struct channel *)object)->events);
}

int verb_query_device(struct verb *verb)
{
	const struct topology_node *info = verb->object->adapter->device->node->info;

	verb->reply.device.system_guid = info->system_guid;
	verb->reply.device.vendor_id = info->vendor_id;
	verb->reply.device.device_id = info->device_id;
	verb->reply.device.capabilities = adapter_capabilities(verb->adapters->fabric);
	return 0;
}

int verb_alloc_pd(struct verb *verb)
{
	uint32_t *last_number = &verb->adapters->last_pd;
	struct pd *base = verb->object->kind == OBJECT_PD ? (struct pd *)verb->object : NULL;
	struct pd *pd = verb_new_object(verb, OBJECT_PD, sizeof(*pd));

	if (!pd)
		return -ENOMEM;
	if (!base)
		*last_number = *last_number % UINT32_MAX + 1;
	pd->number = verb->reply.pd = base ? base->number : *last_number;
	object_hold(&pd->object, base);
	return 0;
}

int verb_alloc_dm(struct verb *verb)
{
	struct adapter *adapter = verb->object->adapter;
	uint64_t size = verb_profile(verb)->limits.device_memory;
	struct dm *dm;

	if (!size)
		return verb_lacks(verb, "device memory");
	if (verb->request.dm_length > size)
		return verb_refuse(verb_past_limit(verb), EINVAL,
				   "the length is %" PRIu64 "; max_dm_size is %" PRIu64,
				   verb->request.dm_length, (uint64_t)size);
	if (verb->request.dm_length > size - adapter->device_memory)
		return verb_refuse(verb_past_limit(verb), ENOMEM,
				   "the length is %" PRIu64 ", and %" PRIu64
				   " bytes of the device's memory are free",
				   verb->request.dm_length,
				   (uint64_t)(size - adapter->device_memory));
	dm = verb_new_object(verb, OBJECT_DM, sizeof(*dm));
	if (!dm)
		return -ENOMEM;
	dm->length = verb->request.dm_length;
	adapter->device_memory += dm->length;
	return 0;
}

void dm_take_down(struct object *object)
{
	object->adapter->device_memory -= ((struct dm *)object)->length;
}

int verb_create_ah(struct verb *verb)
{
	const struct adapter *adapter = verb->object->adapter;
	int error = address_check(verb, adapter, &verb->request.ah, "");
	struct ah *ah;

	if (error)
		return error;
	if (adapter->counts[OBJECT_AH] == verb_profile(verb)->limits.ah)
		allowances_withdraw_all(adapter);
	ah = verb_new_object(verb, OBJECT_AH, sizeof(*ah));
	if (!ah)
		return -ENOMEM;
	ah->attr = verb->request.ah;
	object_hold(&ah->object, verb->object);
	verb->reply.allowance = allowance_grant((struct pd *)verb->object, &ah->attr);
	return 0;
}
