#include "daemon/wire/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>

#include "proto/frame.h"
#include "proto/grh.h"

enum {
	IPV4_OFFSET = 12,
};

struct gid wire_gid(const union wire_address *address)
{
	struct gid gid = { { [10] = 0xff, [11] = 0xff } };

	if (address->any.sa_family == AF_INET)
		memcpy(gid.raw + IPV4_OFFSET, &address->in.sin_addr, sizeof(struct in_addr));
	else
		memcpy(&gid, &address->in6.sin6_addr, sizeof(gid));
	return gid;
}

union wire_address wire_peer(const struct wire *wire, const struct gid *gid)
{
	union wire_address address = wire->local;

	if (wire_is_ipv4(wire))
		memcpy(&address.in.sin_addr, gid->raw + IPV4_OFFSET, sizeof(struct in_addr));
	else
		memcpy(&address.in6.sin6_addr, gid, sizeof(*gid));
	return address;
}

bool wire_has_family_of(const struct wire *wire, const struct gid *gid)
{
	return grh_is_ipv4(&(struct address){ .dgid = *gid }) == wire_is_ipv4(wire);
}

const char *wire_format(const union wire_address *address, char text[INET6_ADDRSTRLEN])
{
	struct gid gid = wire_gid(address);

	return inet_ntop(address->any.sa_family,
			 gid.raw + (address->any.sa_family == AF_INET ? IPV4_OFFSET : 0), text,
			 INET6_ADDRSTRLEN);
}

static bool read_address(union wire_address *address, const struct sockaddr *from)
{
	if (!from || (from->sa_family != AF_INET && from->sa_family != AF_INET6))
		return false;
	memcpy(address, from,
	       from->sa_family == AF_INET ? sizeof(address->in) : sizeof(address->in6));
	address->in.sin_port = htons(ROCE_UDP_PORT); /* sin6_port lies there too */
	return true;
}

static bool parse_address(const char *text, union wire_address *address)
{
	struct addrinfo *found;

	if (getaddrinfo(text, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found))
		return false;
	read_address(address, found->ai_addr);
	freeaddrinfo(found);
	return true;
}

/* Of an interface's addresses, IPv4 is best and link-local IPv6 worst. */
static int rank_by_name(const union wire_address *address)
{
	if (address->any.sa_family == AF_INET)
		return 3;
	return IN6_IS_ADDR_LINKLOCAL(&address->in6.sin6_addr) ? 1 : 2;
}

static bool is_ipv4_loopback(const union wire_address *address)
{
	return address->any.sa_family == AF_INET &&
	       ntohl(address->in.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

/* The loopback interface has all of 127.0.0.0/8, though it lists one address. */
static bool has_address(const union wire_address *listed, const union wire_address *wanted)
{
	struct gid a = wire_gid(listed), b = wire_gid(wanted);

	if (listed->any.sa_family != wanted->any.sa_family)
		return false;
	if (wanted->any.sa_family == AF_INET6 && wanted->in6.sin6_scope_id &&
	    wanted->in6.sin6_scope_id != listed->in6.sin6_scope_id)
		return false;
	return !memcmp(&a, &b, sizeof(a)) || (is_ipv4_loopback(listed) && is_ipv4_loopback(wanted));
}

bool wire_find_local(struct wire *wire, const char *text, GString *error)
{
	union wire_address wanted, listed;
	bool numeric = parse_address(text, &wanted);
	g_autoptr(GString) choices = g_string_new(NULL);
	char printed[INET6_ADDRSTRLEN];
	struct ifaddrs *list;
	int best = 0;

	if (getifaddrs(&list)) {
		g_string_printf(error, "cannot list the network interfaces: %s", g_strerror(errno));
		return false;
	}
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		if (!read_address(&listed, entry->ifa_addr) || !(entry->ifa_flags & IFF_UP))
			continue;
		g_string_append_printf(choices, "%s%s (%s)", choices->len ? ", " : "",
				       wire_format(&listed, printed), entry->ifa_name);

		int rank = numeric			   ? has_address(&listed, &wanted)
			   : strcmp(entry->ifa_name, text) ? 0
							   : rank_by_name(&listed);

		if (rank <= best)
			continue;
		best = rank;
		wire->local = numeric && is_ipv4_loopback(&wanted) ? wanted : listed;
		g_strlcpy(wire->interface, entry->ifa_name, sizeof(wire->interface));
	}
	freeifaddrs(list);
	if (!best)
		g_string_printf(
			error,
			"that is neither an address of this machine nor an interface that is up and has one; there is %s",
			choices->len ? choices->str : "none");
	return best;
}
