#include "daemon/ucma/alternate.h"

#include "daemon/ucma/port.h"

static bool starts_at(const struct ucma_port *port, const struct cm_path *path)
{
	return subnet_port_find_gid(port->subnet, &path->address.sgid) >= 0;
}

struct ucma_port *ucma_port_at_start(struct ucma_port *port, const struct cm_path *path)
{
	const struct device *device = port->device;

	if (starts_at(port, path))
		return port;
	for (unsigned int i = 0; i < device->port_count; i++)
		if (starts_at(device->ports[i].ucma, path))
			return device->ports[i].ucma;
	return port;
}

struct ucma_port *ucma_port_addressed(struct ucma_port *port, const void *mad)
{
	const struct device *device = port->device;
	struct cm_message message;

	if (device->port_count == 1 || cm_decode(mad, &message) ||
	    cm_has_id(port->cm, message.remote_id))
		return port;
	for (unsigned int i = 0; i < device->port_count; i++)
		if (cm_has_id(device->ports[i].ucma->cm, message.remote_id))
			return device->ports[i].ucma;
	return port;
}

enum cm_apr_status ucma_on_alternate(void *context, const struct cm_path *path)
{
	const struct ucma_port *port = ucma_port_at_start(context, path);
	const struct subnet_port *local = port->subnet;
	struct event event = { .kind = "cm", .cause = "alternate-path", .host = port->host->name };

	if (!starts_at(port, path) || ucma_pkey_index(port, path->pkey) < 0)
		return CM_APR_INVALID_GID;
	if ((path->address.slid ^ local->lid) >> local->lmc)
		return CM_APR_INVALID_LID;
	event_log(port->host->fabric->log, &event,
		  "a peer has offered an alternate path, from port %u to LID %u", local->number,
		  path->address.dlid);
	return CM_APR_LOADED;
}

int ucma_describe_alternate(const struct ucma_id *id, struct ib_uverbs_qp_attr *attributes)
{
	const struct cm_path *path = &id->connection->alternate;
	const struct ucma_port *port = ucma_port_at_start(id->port, path);
	int pkey_index = ucma_pkey_index(port, path->pkey);

	attributes->alt_port_num = port->subnet->number;
	attributes->alt_pkey_index = pkey_index;
	return MIN(pkey_index, 0) ?: ucma_describe_path(port, path, &attributes->alt_ah_attr);
}
