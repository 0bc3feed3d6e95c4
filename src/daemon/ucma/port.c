#include "daemon/ucma/port.h"

#include "daemon/model/power.h"
#include "daemon/ucma/host.h"

int ucma_pkey_index(const struct ucma_port *port, uint16_t pkey)
{
	return subnet_port_match_pkey(port->subnet, pkey | PKEY_FULL_MEMBER);
}

void ucma_port_schedule(struct ucma_port *port)
{
	bool running = port->host->state == HOST_RUNNING;

	ucma_withdraw_foresight(port->host);
	timer_start(&port->timer, running ? cm_deadline(port->cm) : NEVER);
}

int ucma_describe_path(const struct ucma_port *port, const struct cm_path *path,
		       struct ib_uverbs_ah_attr *attributes)
{
	const struct address *address = &path->address;
	const struct subnet_port *local = port->subnet;

	*attributes = (struct ib_uverbs_ah_attr){
		.dlid = address->dlid,
		.sl = address->sl,
		.src_path_bits = address->slid & ((1 << local->lmc) - 1),
		.static_rate = path->rate,
		.is_global = address->global,
		.port_num = local->number,
	};
	if (!address->global)
		return 0;

	int gid_index = subnet_port_find_gid(local, &address->sgid);

	if (gid_index < 0)
		return gid_index;
	memcpy(attributes->grh.dgid, &address->dgid, sizeof(address->dgid));
	attributes->grh.sgid_index = gid_index;
	attributes->grh.flow_label = address->flow_label;
	attributes->grh.hop_limit = address->hop_limit;
	attributes->grh.traffic_class = address->traffic_class;
	return 0;
}

static char *why_down(const struct subnet_port *port)
{
	return port_why_unpowered(port)
		       ?: g_strdup_printf("the link is down at port %u of %s", port->number,
					  port->node->info->name);
}

char *ucma_why_unreachable(const struct ucma_port *from, const struct port *to, uint16_t pkey)
{
	const struct host *host = to->device->host;
	struct address address = { .slid = from->subnet->lid,
				   .dlid = to->subnet->lid,
				   .global = fabric_is_roce(host->fabric),
				   .hop_limit = UINT8_MAX,
				   .sgid = subnet_port_main_gid(from->subnet),
				   .dgid = subnet_port_main_gid(to->subnet) };

	if (host->state != HOST_RUNNING)
		return g_strdup_printf("%s %s", host->name,
				       host->state == HOST_OFF ? "is powered off" : "has crashed");
	if (from->subnet->state == IBV_PORT_DOWN || to->subnet->state == IBV_PORT_DOWN)
		return why_down(from->subnet->state == IBV_PORT_DOWN ? from->subnet : to->subnet);

	struct subnet_route route =
		subnet_route(from->subnet, &address, pkey, (struct subnet_traffic){ 0 });

	if (!route.drop)
		return NULL;
	return g_strdup_printf("packets for %s die at %s:%u, where %s",
			       to->device->node->info->name, route.port->node->info->name,
			       route.port->number, drop_cause_text(route.drop));
}
