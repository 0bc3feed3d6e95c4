/*
 * On the machine's network, a connection to a host's address comes from the caller's host, where
 * the kernel would give it 127.0.0.1. And one to a host that is down gets no answer.
 */
#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/syscall.h>

#include "preload/hooks/names.h"
#include "preload/hooks/netlink.h"
#include "preload/libc.h"

/* Java, for one, reaches IPv4 addresses through IPv6 sockets. */
union endpoint {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* NULL if the address is no IPv4 one, mapped or plain. */
static in_addr_t *ipv4_in(union endpoint *endpoint, socklen_t length)
{
	if (endpoint->any.sa_family == AF_INET && length >= sizeof(endpoint->v4))
		return &endpoint->v4.sin_addr.s_addr;
	if (endpoint->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&endpoint->v6.sin6_addr))
		return &endpoint->v6.sin6_addr.s6_addr32[3];
	return NULL;
}

static int protocol_of(int fd)
{
	int protocol = 0;

	syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_PROTOCOL, &protocol,
		&(socklen_t){ sizeof(int) });
	return protocol;
}

static bool is_unbound(int fd, sa_family_t family)
{
	union endpoint own = { .v6 = { 0 } };

	if (syscall(SYS_getsockname, fd, &own, &(socklen_t){ sizeof(own) }) ||
	    own.any.sa_family != family || own.v4.sin_port)
		return false;
	return family == AF_INET ? own.v4.sin_addr.s_addr == INADDR_ANY
				 : IN6_IS_ADDR_UNSPECIFIED(&own.v6.sin6_addr);
}

/* The port is left for connect() to choose, which can give one port to many connections. */
static void bind_source(int fd, const union endpoint *source)
{
	syscall(SYS_setsockopt, fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int));
	syscall(SYS_bind, fd, source, sizeof(*source));
}

static void ask_for_stand_in(in_addr_t address, in_port_t port)
{
	struct stand_in_request request = { ntohl(address), ntohs(port) };
	int socket = session_connect();
	struct message message;

	if (socket < 0)
		return;
	message_init(&message, MSG_STAND_IN, &request, sizeof(request));
	if (!message_send(socket, &message))
		message_receive(socket, &message);
	syscall(SYS_close, socket);
}

/* If a step fails, the connection is made as it would be without weft. */
static void prepare(int fd, const struct sockaddr *address, socklen_t length)
{
	union endpoint endpoint = { .v6 = { 0 } };

	memcpy(&endpoint, address, length < sizeof(endpoint) ? length : sizeof(endpoint));

	in_addr_t *ipv4 = ipv4_in(&endpoint, length);
	in_addr_t source = ipv4 ? names_source_for((struct in_addr){ *ipv4 }) : 0;
	int protocol = source ? protocol_of(fd) : 0;

	if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP)
		return;
	if (protocol == IPPROTO_TCP && names_host_is_down((struct in_addr){ *ipv4 }))
		ask_for_stand_in(*ipv4, endpoint.v4.sin_port);
	*ipv4 = source;
	endpoint.v4.sin_port = 0;
	if (is_unbound(fd, endpoint.any.sa_family))
		bind_source(fd, &endpoint);
}

EXPORT int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	int cause = errno;

	if (netlink_is_addressed(fd, address.__sockaddr__, length))
		return 0;
	if (address.__sockaddr__)
		prepare(fd, address.__sockaddr__, length);
	errno = cause;
	return NEXT(connect)(fd, address, length);
}
