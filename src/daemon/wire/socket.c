#include "daemon/wire/socket.h"

#include <errno.h>
#include <infiniband/umad_cm.h>
#include <infiniband/umad_types.h>
#include <linux/filter.h>
#include <netinet/udp.h>
#include <unistd.h>

#include "daemon/wire/address.h"
#include "proto/grh.h"

enum {
	SOCKET_BUFFER = 4 << 20, /* asked for; net.core.rmem_max and wmem_max cap it */
	DESTINATION_QP_WORD = 4, /* offsets in a datagram */
	MAD_ATTRIBUTE = BTH_BYTES + DETH_BYTES + offsetof(struct umad_hdr, attr_id),
};

static bool set_option(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

static bool open_socket(const struct wire *wire, int *opened, const union wire_address *address,
			bool shares_port)
{
	int fd = socket(wire->local.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	*opened = fd;
	/* RoCE forbids fragments, and its senders leave the UDP checksum 0, on IPv6 too. */
	return fd >= 0 &&
	       (wire_is_ipv4(wire)
			? set_option(fd, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
			: set_option(fd, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO) &&
				  set_option(fd, SOL_UDP, UDP_NO_CHECK6_RX, 1)) &&
	       set_option(fd, SOL_UDP, UDP_GRO, 1) && set_option(fd, SOL_SOCKET, SO_RXQ_OVFL, 1) &&
	       set_option(fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER) &&
	       set_option(fd, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER) &&
	       set_option(fd, SOL_SOCKET, SO_REUSEPORT, shares_port) &&
	       !bind(fd, &address->any, sizeof(*address));
}

/* Without this, the routing table would choose the interface for what we send to a group. */
static bool choose_multicast_interface(const struct wire *wire)
{
	struct ip_mreqn ipv4 = { .imr_ifindex = (int)if_nametoindex(wire->interface) };

	return wire_is_ipv4(wire)
		       ? !setsockopt(wire->fd, SOL_IP, IP_MULTICAST_IF, &ipv4, sizeof(ipv4))
		       : set_option(wire->fd, SOL_IPV6, IPV6_MULTICAST_IF, ipv4.imr_ifindex);
}

/*
 * A socket would also get its group from any other interface on which some program has joined it.
 * Before Linux 5.7, only root may prevent that.
 */
static bool keep_to_interface(int fd, unsigned int index)
{
	return set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)index) || errno == EPERM;
}

int wire_open_group_socket(const struct wire *wire, const struct gid *group)
{
	union wire_address address = wire_peer(wire, group);
	struct group_req request = { .gr_interface = if_nametoindex(wire->interface) };
	int fd;

	if (!wire_is_ipv4(wire))
		address.in6.sin6_scope_id = request.gr_interface;
	memcpy(&request.gr_group, &address, sizeof(address));
	if (open_socket(wire, &fd, &address, true) && keep_to_interface(fd, request.gr_interface) &&
	    !setsockopt(fd, wire_is_ipv4(wire) ? SOL_IP : SOL_IPV6, MCAST_JOIN_GROUP, &request,
			sizeof(request)))
		return fd;

	int error = errno;

	close(fd);
	return -error;
}

/* The filter gives the socket's index, by order of binding; 0 if the datagram is too short. */
static bool steer_requests(const struct wire *wire)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, DESTINATION_QP_WORD),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xffffff),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 1, 0, 3),
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, MAD_ATTRIBUTE),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, UMAD_CM_ATTR_REQ, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, UMAD_CM_ATTR_SIDR_REQ, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, 0),
		BPF_STMT(BPF_RET | BPF_K, 1),
	};
	struct sock_fprog program = { G_N_ELEMENTS(steps), steps };

	return !setsockopt(wire->fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
			   sizeof(program));
}

bool wire_open_sockets(struct wire *wire, GString *error)
{
	socklen_t size = sizeof(wire->receive_buffer);

	/* The first socket shares the port only once it has it, so that a second fabric fails. */
	if (open_socket(wire, &wire->fd, &wire->local, false) &&
	    set_option(wire->fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
	    open_socket(wire, &wire->requests_fd, &wire->local, true) && steer_requests(wire) &&
	    choose_multicast_interface(wire) &&
	    !getsockopt(wire->fd, SOL_SOCKET, SO_RCVBUF, &wire->receive_buffer, &size))
		return true;
	if (errno == EADDRINUSE)
		g_string_assign(
			error,
			"UDP port 4791 is taken on that address, by another fabric (see `weft status`) or by Soft-RoCE, which holds it from when it is loaded until `rmmod rdma_rxe`");
	else
		g_string_printf(error, "cannot listen on UDP port 4791: %s", g_strerror(errno));
	return false;
}
