/* Opens UDP port 4791, as two sockets. */
#include <errno.h>
#include <infiniband/umad_cm.h>
#include <infiniband/umad_types.h>
#include <linux/filter.h>
#include <netinet/udp.h>

#include "daemon/wire/private.h"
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

static bool open_socket(int *opened, bool shares_port)
{
	int fd = socket(wire.local.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	*opened = fd;
	/* RoCE forbids fragments, and its senders leave the UDP checksum 0, on IPv6 too. */
	return fd >= 0 &&
	       (wire_is_ipv4() ? set_option(fd, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
			       : set_option(fd, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO) &&
					 set_option(fd, SOL_UDP, UDP_NO_CHECK6_RX, 1)) &&
	       set_option(fd, SOL_UDP, UDP_GRO, 1) && set_option(fd, SOL_SOCKET, SO_RXQ_OVFL, 1) &&
	       set_option(fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER) &&
	       set_option(fd, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER) &&
	       set_option(fd, SOL_SOCKET, SO_REUSEPORT, shares_port) &&
	       !bind(fd, &wire.local.any, sizeof(wire.local));
}

/* The filter gives the socket's index, by order of binding; 0 if the datagram is too short. */
static bool steer_requests(void)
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

	return !setsockopt(wire.fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
			   sizeof(program));
}

bool wire_open_sockets(GString *error)
{
	socklen_t size = sizeof(wire.receive_buffer);

	/* The first socket shares the port only once it has it, so that a second fabric fails. */
	if (open_socket(&wire.fd, false) && set_option(wire.fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
	    open_socket(&wire.requests_fd, true) && steer_requests() &&
	    !getsockopt(wire.fd, SOL_SOCKET, SO_RCVBUF, &wire.receive_buffer, &size))
		return true;
	if (errno == EADDRINUSE)
		g_string_assign(
			error,
			"UDP port 4791 is taken on that address, by another fabric (see `weft status`) or by Soft-RoCE, which holds it from when it is loaded until `rmmod rdma_rxe`");
	else
		g_string_printf(error, "cannot listen on UDP port 4791: %s", g_strerror(errno));
	return false;
}
