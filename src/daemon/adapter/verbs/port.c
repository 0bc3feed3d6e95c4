/* What a program is told of a port: its attributes, and events when they change. */
#include <errno.h>

#include "daemon/adapter/objects/address.h"
#include "daemon/adapter/verbs/handlers.h"
#include "daemon/adapter/verbs/verbs.h"

int verb_query_port(struct verb *verb)
{
	const struct adapter *adapter = verb->object->adapter;
	const struct port *asked = device_port(adapter->device, verb->request.port);
	const struct subnet_port *port = asked ? asked->subnet : NULL;

	if (!port)
		return verb_refuse(verb_past_limit(verb), EINVAL,
				   "port_num is %u; the ports are 1 to %u", verb->request.port,
				   adapter->device->port_count);
	verb->reply.port.attr = (struct ibv_port_attr){
		.state = port->state,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port->mtu,
		.gid_tbl_len = (int)port->gid_count,
		.port_cap_flags = port->capabilities,
		.max_msg_sz = verb_profile(verb)->limits.message,
		.bad_pkey_cntr = port->counters[COUNTER_PKEY_VIOLATIONS],
		.qkey_viol_cntr = port->counters[COUNTER_QKEY_VIOLATIONS],
		.pkey_tbl_len = adapter_pkey_count(adapter),
		.lid = port->lid,
		.sm_lid = port->sm_lid,
		.lmc = port->lmc,
		.max_vl_num = 1,
		.sm_sl = port->sm_sl,
		.subnet_timeout = port->subnet_timeout,
		.active_width = link_rate_verbs_width(port->rate),
		.active_speed = link_rate_verbs_speed(port->rate),
		.phys_state = port->physical_state,
		.link_layer = adapter_is_roce(adapter) ? IBV_LINK_LAYER_ETHERNET
						       : IBV_LINK_LAYER_INFINIBAND,
		.flags = adapter_is_roce(adapter) ? IBV_QPF_GRH_REQUIRED : 0,
		.port_cap_flags2 = port->capabilities2,
	};
	G_STATIC_ASSERT(sizeof(port->gids) == sizeof(verb->reply.port.gids) &&
			sizeof(port->pkeys) == sizeof(verb->reply.port.pkeys));
	verb->reply.port.mbps = link_rate_mbps(port->rate);
	g_strlcpy(verb->reply.port.interface, asked->interface, sizeof(verb->reply.port.interface));
	memcpy(verb->reply.port.gids, port->gids, sizeof(port->gids));
	verb->reply.port.v1_gids = port->v1_gids;
	memcpy(verb->reply.port.pkeys, port->pkeys, sizeof(port->pkeys));
	return 0;
}

static void raise_in_process(struct process *process, struct port *port, enum ibv_event_type event)
{
	bool told = false;

	for (GList *link = process->contexts.head; link; link = link->next) {
		struct context *context = link->data;

		if (context->object.adapter->device != port->device)
			continue;
		event_socket_send(context->events, NULL,
				  (struct event_record){ port->number, event }, 1);
		told = true;
	}
	if (told)
		TRACE(process->adapters, port_event, process, port, event);
}

static void raise_on_port(struct port *port, enum ibv_event_type event)
{
	for (GList *link = port->device->host->clients.head; link; link = link->next)
		if (((struct client *)link->data)->process)
			raise_in_process(((struct client *)link->data)->process, port, event);
}

void port_raise_events(struct port *port, unsigned int changes)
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

	for (size_t i = 0; i < G_N_ELEMENTS(events); i++)
		if (changes & events[i].change)
			raise_on_port(port, events[i].event);
}
