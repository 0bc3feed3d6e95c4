#include "sockets/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <string.h>

enum {
	ROUTES = 64,
	RESOLVE_TIMEOUT_MS = 1000,
};

#define ROUTE_LIFETIME (10 * SECONDS)

static struct route {
	union address peer;
	union address source; /* AF_UNSPEC if there is no way */
	uint64_t expires;
} routes[ROUTES];

bool address_from(union address *address, const struct sockaddr *given, socklen_t length)
{
	memset(address, 0, sizeof(*address));
	if (!given || length < sizeof(address->v4))
		return false;
	memcpy(address, given, length < sizeof(*address) ? length : sizeof(*address));
	if (given->sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr)) {
		const union address mapped = *address;

		memset(address, 0, sizeof(*address));
		address->v4.sin_family = AF_INET;
		address->v4.sin_port = mapped.v6.sin6_port;
		address->v4.sin_addr.s_addr = mapped.v6.sin6_addr.s6_addr32[3];
	}
	return given->sa_family == AF_INET || given->sa_family == AF_INET6;
}

bool address_of_socket(union address *address, int fd)
{
	union address given = { 0 };
	socklen_t length = sizeof(given);

	return !getsockname(fd, &given.any, &length) && address_from(address, &given.any, length);
}

bool address_of_peer(union address *address, int fd)
{
	union address given = { 0 };
	socklen_t length = sizeof(given);

	return !getpeername(fd, &given.any, &length) && address_from(address, &given.any, length);
}

int address_bind(int fd, int family, const union address *address)
{
	union address local = *address;

	if (family == AF_INET6 && address->any.sa_family == AF_INET) {
		local.v6 = (struct sockaddr_in6){ AF_INET6, address->v4.sin_port };
		local.v6.sin6_addr.s6_addr16[5] = 0xffff;
		local.v6.sin6_addr.s6_addr32[3] = address->v4.sin_addr.s_addr;
	}
	return bind(fd, &local.any, sizeof(local)) ? -errno : 0;
}

bool address_same_host(const union address *a, const union address *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (a->any.sa_family == AF_INET)
		return a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

bool address_is_wildcard(const union address *address)
{
	if (address->any.sa_family == AF_INET)
		return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
	return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

bool address_is_this_host(const union address *address)
{
	if (address->any.sa_family == AF_INET)
		return address->v4.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
	return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

const char *address_text(const union address *address, char text[ADDRESS_TEXT_SIZE])
{
	bool v6 = address->any.sa_family == AF_INET6;
	char host[INET6_ADDRSTRLEN] = "?";

	inet_ntop(address->any.sa_family,
		  v6 ? (const void *)&address->v6.sin6_addr : &address->v4.sin_addr, host,
		  sizeof(host));
	snprintf(text, ADDRESS_TEXT_SIZE, v6 ? "[%s]:%u" : "%s:%u", host,
		 ntohs(address->v4.sin_port));
	return text;
}

static const struct route *recall(const union address *peer)
{
	uint64_t time = now();

	for (int i = 0; i < ROUTES; i++)
		if (routes[i].expires > time && address_same_host(&routes[i].peer, peer))
			return &routes[i];
	return NULL;
}

static const struct route *remember(const union address *peer, const union address *source)
{
	struct route *route = &routes[0];

	for (int i = 0; i < ROUTES && !address_same_host(&route->peer, peer); i++)
		if (routes[i].expires < route->expires || address_same_host(&routes[i].peer, peer))
			route = &routes[i];
	*route = (struct route){ *peer, *source, now() + ROUTE_LIFETIME };
	return route;
}

/* False if no verdict came in time. */
static bool await_source(struct rdma_cm_id *id, union address *source)
{
	struct pollfd channel = { id->channel->fd, POLLIN };
	struct rdma_cm_event *event;
	int ready;

	process_unlock();
	/* Longer than rdma_cm takes to give up, so that only a busy machine leaves no verdict. */
	ready = poll(&channel, 1, 2 * RESOLVE_TIMEOUT_MS);
	process_lock();
	if (ready <= 0 || rdma_get_cm_event(id->channel, &event))
		return false;
	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED)
		address_from(source, rdma_get_local_addr(id), sizeof(*source));
	rdma_ack_cm_event(event);
	return true;
}

/* False if the result says nothing of the peer, as when descriptors have run out. */
static bool resolve_source(union address peer, union address *source)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	bool is_verdict = false;

	memset(source, 0, sizeof(*source));
	if (!channel)
		return false;
	if (!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP)) {
		is_verdict = rdma_resolve_addr(id, NULL, &peer.any, RESOLVE_TIMEOUT_MS) ||
			     await_source(id, source);
		rdma_destroy_id(id);
	}
	rdma_destroy_event_channel(channel);
	return is_verdict;
}

bool route_find_source(const union address *peer, union address *source)
{
	const struct route *route = recall(peer);

	if (!route || (settings.require_rdma && !route->source.any.sa_family)) {
		call_block_signals();
		if (!resolve_source(*peer, source))
			return false;
		route = remember(peer, source);
	}
	*source = route->source;
	source->v4.sin_port = 0;
	return source->any.sa_family;
}
