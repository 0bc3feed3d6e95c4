/*
 * Carries IP packets between the hub and the link. It reads what the hub has diverted, and also
 * broadcasts and multicasts, which a router does not forward.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <netinet/ip.h>
#include <sys/socket.h>

#include "daemon/hosts/net/state.h"
#include "daemon/model/addresses.h"
#include "proto/frame.h"
#include "proto/grh.h"

enum {
	PACKETS_PER_TURN = 64,
	QUEUE_BYTES = 4 << 20, /* or as much as net.core.rmem_max allows */
	MOST_QUEUED = 1 << 15, /* more packets than fit in that */
};

/* What comes before each IP packet on the socket. */
struct headers {
	struct virtio_net_hdr offload;
	struct ether_header ethernet;
};

/* A veth leaves the checksum of TCP and UDP to hardware that is not there. False if malformed. */
static bool finish_checksum(const struct virtio_net_hdr *offload, uint8_t *packet, size_t length)
{
	if (!(offload->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM))
		return true;

	size_t start = offload->csum_start - ETH_HLEN;

	if (offload->csum_start < ETH_HLEN || start + offload->csum_offset + 2 > length)
		return false;
	field_store(packet + start + offload->csum_offset, 2,
		    internet_checksum(packet + start, length - start) ?: UINT16_MAX);
	return true;
}

/* A diverted packet no longer shows where it came in, but its host has chosen by its subnet. */
static const struct port *find_source(const struct net *net, int ifindex, uint32_t from,
				      uint32_t to)
{
	unsigned int index = ifindex - IFINDEX_HUB_FIRST;

	if (ifindex != IFINDEX_RELAY)
		return index < net->port_count ? net->ports[index].port : NULL;

	const struct port *sender = port_at_address(net->fabric, from);

	return sender ? host_port_towards(sender->device->host, to) : NULL;
}

static void pass_on(struct net *net, int ifindex, const uint8_t *packet, size_t length)
{
	uint32_t from = field_load(packet + offsetof(struct iphdr, saddr), 4);
	uint32_t to = field_load(packet + offsetof(struct iphdr, daddr), 4);
	const struct port *source = find_source(net, ifindex, from, to);
	const struct port *destination = port_at_address(net->fabric, to);
	bool for_all = to >= INADDR_UNSPEC_GROUP || (to + 1) % OWN_SUBNET_SIZE == 0;

	if (source && source->device->host->state == HOST_RUNNING && (destination || for_all))
		link_send_ip(net->fabric->link, source, destination, packet, length);
}

/* False if nothing was waiting. */
static bool take_one(struct net *net)
{
	struct headers headers;
	uint8_t packet[FRAME_MAX];
	struct sockaddr_ll origin;
	struct iovec parts[] = { { &headers, sizeof(headers) },
				 { packet, link_ip_mtu(net->fabric->link) } };
	struct msghdr message = { &origin, sizeof(origin), parts, G_N_ELEMENTS(parts) };
	ssize_t size = recvmsg(net->relay.fd, &message, MSG_DONTWAIT);
	ssize_t length = size - (ssize_t)sizeof(headers);

	if (length >= IPV4_BYTES && !(message.msg_flags & MSG_TRUNC) &&
	    finish_checksum(&headers.offload, packet, length))
		pass_on(net, origin.sll_ifindex, packet, length);
	return size >= 0 || errno != EAGAIN;
}

static void log_overflow(const struct net *net)
{
	struct tpacket_stats since_last = { 0 };

	getsockopt(net->relay.fd, SOL_PACKET, PACKET_STATISTICS, &since_last,
		   &(socklen_t){ sizeof(since_last) });
	if (since_last.tp_drops)
		event_log(net->fabric->log, &(struct event){ "ip-drop", "overflow" },
			  "%u IP packets were lost as at a full switch: they came faster than the "
			  "daemon could carry them; net.core.rmem_max bounds its queue",
			  since_last.tp_drops);
}

static void take_some(struct net *net, unsigned int most)
{
	while (most-- && take_one(net))
		continue;
	log_overflow(net);
}

static void readable(struct ev_loop *loop, ev_io *watcher, int events)
{
	take_some(container_of(watcher, struct net, relay), PACKETS_PER_TURN);
}

void relay_drain(struct net *net)
{
	take_some(net, MOST_QUEUED);
}

void relay_deliver(struct net *net, const struct frame *frame)
{
	const struct port *port = port_of(frame->destination);
	struct headers headers = { .ethernet.ether_type = htons(ETH_P_IP) };
	struct sockaddr_ll out = { AF_PACKET, htons(ETH_P_IP), port->net->hub_ifindex };
	struct iovec parts[] = { { &headers, sizeof(headers) },
				 { (void *)frame->packet.payload, frame->packet.length } };

	if (port->device->host->state != HOST_RUNNING) {
		link_lose(net->fabric->link, frame, "host_down", "its host is not running");
		return;
	}
	memcpy(headers.ethernet.ether_dhost, port->net->mac, ETH_ALEN);
	memcpy(headers.ethernet.ether_shost, port_of(frame->source)->net->mac, ETH_ALEN);
	if (sendmsg(net->relay.fd,
		    &(struct msghdr){ &out, sizeof(out), parts, G_N_ELEMENTS(parts) },
		    MSG_DONTWAIT) < 0)
		link_lose(net->fabric->link, frame, "not_accepted", g_strerror(errno));
}

int relay_start(struct net *net)
{
	/* Keeps what comes to the relay's interface, and on any other what is for 224.0.0.0 and up.
	 */
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_IFINDEX),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IFINDEX_RELAY, 2, 0),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, ETH_HLEN + offsetof(struct iphdr, daddr)),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, INADDR_UNSPEC_GROUP, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_fprog filter = { G_N_ELEMENTS(steps), steps };
	struct sockaddr_ll everywhere = { AF_PACKET, htons(ETH_P_IP) };
	int fd = net->relay.fd;

	if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ QUEUE_BYTES }, sizeof(int)) ||
	    setsockopt(fd, SOL_PACKET, PACKET_VNET_HDR, &(int){ 1 }, sizeof(int)) ||
	    bind(fd, (struct sockaddr *)&everywhere, sizeof(everywhere)))
		return -errno;
	ev_io_init(&net->relay, readable, fd, EV_READ);
	ev_io_start(net->fabric->loop->ev, &net->relay);
	return 0;
}
