#include "daemon/ucma/resolve.h"

#include "daemon/ucma/bind.h"
#include "daemon/ucma/event.h"
#include "daemon/ucma/port.h"
#include "daemon/ucma/report.h"

#define NEIGHBOUR_LIFETIME (30 * SECOND) /* Linux's base_reachable_time */
#define NEIGHBOUR_RETRY (100 * MILLISECOND)

/* As in Linux, a host reaches itself by its first port that is active, if it has one. */
static struct port *loopback_port(struct host *host)
{
	struct port *port;

	for (unsigned int i = 0; (port = host_port(host, i)); i++)
		if (port->subnet->state == IBV_PORT_ACTIVE && !port->device->removed)
			return port;
	return ucma_default_port(host);
}

static struct port *local_port(const struct ucma_id *id)
{
	if (id->port)
		return port_of(id->port->subnet);
	return ucma_address_is_any(id->fabric, &id->destination)
		       ? loopback_port(id->host)
		       : ucma_port_towards(id->host, &id->destination);
}

/* Binds the id to a port and a source address from which `peer` can be reached. */
static void succeed(struct ucma_id *id, const struct gid *peer)
{
	struct port *port = local_port(id);
	struct gid source = ucma_port_address(port);
	struct gid wanted = ucma_address_gid(&id->destination);
	bool link_local =
		wanted.raw[0] == 0xfe || (wanted.raw[0] == 0xff && ucma_gid_is_ipv4(&source));

	if (id->source.any.sa_family == AF_IB ? !fabric_is_roce(id->fabric) || link_local
					      : link_local)
		source = port->subnet->gids[0];
	if (ucma_address_is_loopback(id->fabric, &id->destination) &&
	    id->source.any.sa_family != AF_IB)
		source = wanted;
	if (ucma_address_is_any(id->fabric, &id->source))
		ucma_address_set_gid(&id->source, &source);
	ucma_bind_to_device(id, port);
	id->path.address.dgid = peer ? *peer : id->path.address.sgid;
	id->state = UCMA_ADDRESS_RESOLVED;
	ucma_event_add(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
}

static void fail(struct ucma_id *id, int error, const char *why)
{
	id->state = UCMA_BOUND;
	ucma_log(id, "no-address", "cannot resolve %s: %s (ADDR_ERROR, with %s)",
		 ucma_address_format(&id->destination).text, why, strerrorname_np(-error));
	ucma_event_add(id, RDMA_CM_EVENT_ADDR_ERROR, error);
}

/* NULL if the neighbour answers or need not be asked; else why not. */
static char *ask_neighbour(struct ucma_id *id, struct port *neighbour)
{
	GHashTable *known = id->host->ucma->neighbours;
	struct port *port = local_port(id);

	if (!neighbour)
		return g_strdup("no host of this fabric has that address");
	if (neighbour == port)
		return NULL;

	const uint64_t *until = g_hash_table_lookup(known, neighbour);
	char *why = ucma_why_unreachable(port->ucma, neighbour, port->subnet->pkeys[0]);

	if (!why)
		g_hash_table_insert(
			known, neighbour,
			g_memdup2(&(uint64_t){ clock_now(id->fabric->loop) + NEIGHBOUR_LIFETIME },
				  sizeof(uint64_t)));
	else if (until && *until > clock_now(id->fabric->loop))
		g_clear_pointer(&why, g_free);
	return why;
}

static void find_neighbour(struct timer *timer)
{
	struct ucma_id *id = container_of(timer, struct ucma_id, address_timer);
	struct port *neighbour = ucma_address_owner(id->fabric, &id->destination);
	g_autofree char *why = ask_neighbour(id, neighbour);
	struct gid gid = ucma_address_gid(&id->destination);

	if (!why && subnet_port_find_gid(neighbour->subnet, &gid) < 0)
		gid = fabric_is_roce(id->fabric) ? ucma_port_address(neighbour)
						 : neighbour->subnet->gids[0];
	if (!why)
		succeed(id, &gid);
	else if (clock_now(id->fabric->loop) >= id->address_deadline)
		fail(id, -ETIMEDOUT, why);
	else
		timer_start(timer, MIN(id->address_deadline,
				       clock_now(id->fabric->loop) + NEIGHBOUR_RETRY));
}

/* No program has a say in whether a neighbour answers. */
void ucma_survey_resolving(struct ucma_id *id, struct timeouts *timeouts)
{
	struct timer *timer = &id->address_timer;

	if (!timer_running(timer))
		return;
	id->address_deadline -= timeouts_note(timeouts, (struct timeout){ TIMEOUT_CERTAIN, id,
									  timer->entry.deadline,
									  id->address_deadline });
	timer_start(timer, timer->entry.deadline - timeouts->skip);
}

static void resolve_beyond_fabric(struct ucma_id *id)
{
	struct gid ours = ucma_port_address(ucma_default_port(id->host));
	struct gid theirs = ucma_address_gid(&id->destination);

	if (id->fabric->options.own_network)
		fail(id, -ENETUNREACH,
		     "it is outside this fabric; use a host's name or address, such as h2 or 198.18.0.2");
	else if (!id->fabric->options.wire)
		fail(id, -ENODEV,
		     "it is outside this fabric; use a host's name or address, such as h2 or 127.1.0.2, or --wire to reach another machine");
	else if (ucma_gid_is_ipv4(&ours) != ucma_gid_is_ipv4(&theirs))
		fail(id, -ENETUNREACH, "the address given to --wire is of the other IP version");
	else
		succeed(id, &theirs);
}

static int resolve(struct ucma_id *id, const union ucma_address *source,
		   const union ucma_address *destination, uint32_t timeout_ms)
{
	union ucma_address any = { .any.sa_family = destination->any.sa_family };
	struct gid gid = ucma_address_gid(destination);

	if (id->state != UCMA_IDLE && id->state != UCMA_BOUND)
		return -EINVAL;
	if (any.any.sa_family == AF_IB)
		any.ib.sib_pkey = destination->ib.sib_pkey;
	id->destination = *destination;

	int error = id->state == UCMA_IDLE ? ucma_bind(id, source ? source : &any) : 0;

	if (error)
		return error;
	if (id->source.any.sa_family != destination->any.sa_family)
		return -EINVAL;

	id->state = UCMA_ADDRESS_QUERY;
	timer_init(&id->address_timer, id->fabric->loop, find_neighbour);
	id->address_deadline = clock_now(id->fabric->loop) + timeout_ms * MILLISECOND;
	if (local_port(id)->device->removed)
		fail(id, -ENODEV, "this host's adapter has been removed");
	else if (ucma_address_is_any(id->fabric, destination))
		succeed(id, NULL);
	else if (destination->any.sa_family == AF_IB || ucma_address_is_multicast(destination))
		succeed(id, &gid);
	else if (ucma_address_owner(id->fabric, destination) ||
		 ucma_address_is_in_fabric(id->fabric, destination))
		find_neighbour(&id->address_timer);
	else
		resolve_beyond_fabric(id);
	return 0;
}

int ucma_resolve_ip(const struct ucma_call *call)
{
	const struct ucma_abi_resolve_ip *command = call->command;
	union ucma_address source, destination;
	bool has_source = command->src_addr.sin6_family;

	if ((has_source && ucma_address_read_ip(&source, &command->src_addr)) ||
	    ucma_address_read_ip(&destination, &command->dst_addr))
		return -EINVAL;
	return resolve(call->id, has_source ? &source : NULL, &destination, command->timeout_ms);
}

int ucma_resolve_address(const struct ucma_call *call)
{
	const struct ucma_abi_resolve_addr *command = call->command;
	union ucma_address source, destination;

	if (command->reserved ||
	    (command->src_size &&
	     ucma_address_read(&source, &command->src_addr, command->src_size)) ||
	    ucma_address_read(&destination, &command->dst_addr, command->dst_size))
		return -EINVAL;
	return resolve(call->id, command->src_size ? &source : NULL, &destination,
		       command->timeout_ms);
}
