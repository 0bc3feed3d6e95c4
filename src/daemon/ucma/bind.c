#include "daemon/ucma/bind.h"

#include <unistd.h>

#include "daemon/ucma/early.h"
#include "daemon/ucma/host.h"

enum {
	FIRST_EPHEMERAL = 32768,
	EPHEMERAL_COUNT = 61000 - FIRST_EPHEMERAL,
	IPOIB_QKEY = 0x0b1b, /* that of the broadcast group */
};

uint32_t ucma_qkey(struct ucma_id *id)
{
	if (!id->qkey)
		id->qkey = id->port_space == RDMA_PS_IPOIB ? IPOIB_QKEY : RDMA_UDP_QKEY;
	return id->qkey;
}

uint64_t ucma_service_id(const struct ucma_id *id, const union ucma_address *address)
{
	if (address->any.sa_family == AF_IB)
		return be64toh(address->ib.sib_sid);
	return (uint64_t)id->port_space << 16 | ucma_address_port(address);
}

/* An AF_IB address names its port space in the service id, or leaves that to us. 0 if none fits. */
static uint16_t choose_port_space(struct ucma_id *id)
{
	static const uint16_t spaces[] = { RDMA_PS_IB, RDMA_PS_TCP, RDMA_PS_UDP };
	struct sockaddr_ib *address = &id->source.ib;

	if (address->sib_family != AF_IB)
		return id->port_space;

	uint64_t mask = be64toh(address->sib_sid_mask) & RDMA_IB_IP_PS_MASK;

	for (size_t i = 0; i < G_N_ELEMENTS(spaces); i++) {
		uint64_t prefix = (uint64_t)spaces[i] << 16;

		if ((id->port_space != RDMA_PS_IB && id->port_space != spaces[i]) ||
		    ((be64toh(address->sib_sid) ^ prefix) & mask))
			continue;
		address->sib_sid = htobe64(prefix | ucma_address_port(&id->source));
		address->sib_sid_mask |= htobe64(RDMA_IB_IP_PS_MASK);
		return spaces[i];
	}
	return 0;
}

static int check_conflicts(const struct ucma_id *id, uint32_t binding, bool reuse)
{
	const GQueue *others = ucma_bound_to(id->host, binding);

	for (const GList *link = others ? others->head : NULL; link; link = link->next) {
		const struct ucma_id *other = link->data;

		if (other == id || (reuse && other->reuse_address))
			continue;
		if (id->family_only && other->family_only &&
		    id->source.any.sa_family != other->source.any.sa_family)
			continue;
		if (ucma_address_is_any(id->fabric, &id->source) ||
		    ucma_address_is_any(id->fabric, &other->source))
			return -EADDRNOTAVAIL;
		if (ucma_address_equal(&id->source, &other->source))
			return -EADDRINUSE;
	}
	return 0;
}

/* Ids that are known to go to different places can share a port. */
static bool can_share(const struct ucma_id *id, uint32_t binding)
{
	const GQueue *others = ucma_bound_to(id->host, binding);
	const union ucma_address *ours = &id->destination;

	for (const GList *link = others ? others->head : NULL; link; link = link->next) {
		const union ucma_address *theirs = &((struct ucma_id *)link->data)->destination;

		if (!ucma_address_port(ours) || !ucma_address_port(theirs))
			return false;
		if (ucma_address_port(ours) == ucma_address_port(theirs) &&
		    (ucma_address_is_any(id->fabric, ours) ||
		     ucma_address_is_any(id->fabric, theirs) || ucma_address_equal(ours, theirs)))
			return false;
	}
	return true;
}

/* Returns the port, or a negative errno. */
static int choose_port(const struct ucma_id *id, uint32_t prefix)
{
	uint16_t port = ucma_address_port(&id->source);

	if (port && port < IPPORT_RESERVED && geteuid())
		return -EACCES;
	if (port)
		return check_conflicts(id, prefix | port, id->reuse_address) ?: port;

	uint32_t start = cm_random(ucma_default_port(id->host)->ucma->cm) % EPHEMERAL_COUNT;

	/* A stride that is prime to the count visits every port, and builds no clusters. */
	for (uint32_t i = 0; i < EPHEMERAL_COUNT; i++) {
		port = FIRST_EPHEMERAL + (start + i * 7919) % EPHEMERAL_COUNT;
		if (can_share(id, prefix | port))
			return port;
	}
	return -EADDRNOTAVAIL;
}

static int take_port(struct ucma_id *id)
{
	uint32_t prefix = (uint32_t)choose_port_space(id) << 16;
	int port = prefix ? choose_port(id, prefix) : -EPROTONOSUPPORT;

	if (port < 0)
		return port;
	ucma_address_set_port(&id->source, port);
	id->binding = prefix | port;

	GQueue *owners =
		g_hash_table_lookup(id->host->ucma->bindings, GUINT_TO_POINTER(id->binding));

	if (!owners) {
		owners = g_new0(GQueue, 1);
		g_hash_table_insert(id->host->ucma->bindings, GUINT_TO_POINTER(id->binding),
				    owners);
	}
	g_queue_push_tail_link(owners, &id->binding_link);
	return 0;
}

void ucma_unbind(struct ucma_id *id)
{
	GHashTable *bindings = id->host->ucma->bindings;
	GQueue *owners = g_hash_table_lookup(bindings, GUINT_TO_POINTER(id->binding));

	if (!owners)
		return;
	g_queue_unlink(owners, &id->binding_link);
	if (g_queue_is_empty(owners))
		g_hash_table_remove(bindings, GUINT_TO_POINTER(id->binding));
	id->binding = 0;
}

void ucma_bind_to_device(struct ucma_id *id, struct port *port)
{
	struct gid source = ucma_address_gid(&id->source);

	id->port = port->ucma;
	id->path.pkey = port->subnet->pkeys[0] | PKEY_FULL_MEMBER;
	if (id->source.any.sa_family == AF_IB && id->source.ib.sib_pkey)
		id->path.pkey = be16toh(id->source.ib.sib_pkey);
	if (subnet_port_find_gid(port->subnet, &source) < 0)
		source = fabric_is_roce(id->fabric) ? ucma_port_address(port)
						    : port->subnet->gids[0];
	id->path.address.sgid = source;
}

/*
 * In Linux an id has no device while it is only bound to a loopback address, but has one at an
 * address of a port's interface. On the shared network 127.0.0.1 is both, since `lo` is the first
 * port's. It is taken for the port's unless the id names neither a service nor datagrams: libfabric
 * binds such an id to find its devices, and would then offer only that one.
 */
static bool loopback_has_device(const struct ucma_id *id, const union ucma_address *address)
{
	return id->host->device_count == 1 ||
	       (!id->fabric->options.own_network && !ucma_default_port(id->host)->device->removed &&
		(ucma_address_port(address) || id->qp_type == IBV_QPT_UD));
}

/* Leaves *port NULL for an address that stands for any device. */
static int find_local_port(const struct ucma_id *id, const union ucma_address *address,
			   struct port **port)
{
	const struct host *host = id->host;

	if (ucma_address_is_zero(address) ||
	    (ucma_address_is_loopback(host->fabric, address) && !loopback_has_device(id, address)))
		return 0;
	*port = ucma_address_is_loopback(host->fabric, address)
			? ucma_default_port(host)
			: ucma_address_owner(host->fabric, address);
	if (*port ? (*port)->device->host != host
		  : ucma_address_is_in_fabric(host->fabric, address))
		return -EADDRNOTAVAIL;
	return *port && !(*port)->device->removed ? 0 : -ENODEV;
}

int ucma_bind(struct ucma_id *id, const union ucma_address *address)
{
	struct port *port = NULL;

	if (id->state != UCMA_IDLE)
		return -EINVAL;

	int error = find_local_port(id, address, &port);

	id->port_refused = false;
	if (error)
		return error;
	id->source = *address;
	id->destination.any.sa_family = address->any.sa_family;
	if (!id->family_only_set)
		id->family_only = address->any.sa_family == AF_INET;
	error = take_port(id);
	id->port_refused = error;
	if (error)
		return error;
	if (port)
		ucma_bind_to_device(id, port);
	id->state = UCMA_BOUND;
	return 0;
}

int ucma_bind_ip(const struct ucma_call *call)
{
	const struct ucma_abi_bind_ip *command = call->command;
	union ucma_address address;

	return ucma_address_read_ip(&address, &command->addr) ?: ucma_bind(call->id, &address);
}

int ucma_bind_address(const struct ucma_call *call)
{
	const struct ucma_abi_bind *command = call->command;
	union ucma_address address;

	if (command->reserved || ucma_address_read(&address, &command->addr, command->addr_size))
		return -EINVAL;
	return ucma_bind(call->id, &address);
}

int ucma_listen(const struct ucma_call *call)
{
	const struct ucma_abi_listen *command = call->command;
	struct ucma_id *id = call->id;
	int error = 0;

	if (id->state != UCMA_BOUND)
		error = ucma_bind(id, &(union ucma_address){ .in.sin_family = AF_INET });
	if (!error)
		error = check_conflicts(id, id->binding, false);
	if (error)
		return error;
	id->reuse_address = false;
	id->backlog = command->backlog ? MIN(command->backlog, UCMA_MAX_BACKLOG) : UCMA_MAX_BACKLOG;
	id->state = UCMA_LISTENING;
	ucma_release_early(id);
	return 0;
}
