/*
 * Packets wait for the end of the turn, and leave in one system call. Packets of one size to one
 * peer form a train, which the kernel or the network card cuts into datagrams.
 */
#include <errno.h>
#include <netinet/udp.h>

#include "daemon/adapter/adapter.h"
#include "daemon/loop.h"
#include "daemon/wire/private.h"
#include "proto/frame.h"

enum {
	TRAINS = 256,
	TRAIN_PACKETS = 64, /* the kernel's limits */
	TRAIN_BYTES = 65507,
	QUEUE_BYTES = 1 << 20,
	/* More than this leaves at once, while it is in the cache and so the peer can start. */
	BATCH_BYTES = 64 << 10,
};

struct train {
	union wire_address peer;
	struct iovec bytes;
	uint16_t packet_size; /* the last packet may be shorter */
	uint8_t packets;
	int traffic_class;
	_Alignas(struct cmsghdr) uint8_t control[2 * CMSG_SPACE(sizeof(int))];
};

static struct {
	struct train trains[TRAINS];
	unsigned int sent, count;
	uint8_t bytes[QUEUE_BYTES];
	size_t used;
	unsigned int train_packets;
	struct task task;
	ev_io writable; /* active while the socket is full */
} queue;

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *header =
		(void *)((uint8_t *)message->msg_control + message->msg_controllen);

	*header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
				    .cmsg_level = level,
				    .cmsg_type = type };
	memcpy(CMSG_DATA(header), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

static struct msghdr message_of(struct train *train)
{
	struct msghdr message = {
		.msg_name = &train->peer,
		.msg_namelen = sizeof(train->peer),
		.msg_iov = &train->bytes,
		.msg_iovlen = 1,
		.msg_control = train->control,
	};

	if (train->packets > 1)
		add_control(&message, SOL_UDP, UDP_SEGMENT, &train->packet_size,
			    sizeof(train->packet_size));
	if (train->traffic_class)
		add_control(&message, wire_is_ipv4() ? SOL_IP : SOL_IPV6,
			    wire_is_ipv4() ? IP_TOS : IPV6_TCLASS, &train->traffic_class,
			    sizeof(train->traffic_class));
	return message;
}

static void lose_train(const struct train *train, int error)
{
	/* Linux refuses trains on a route with IPsec, or whose device computes no checksums. */
	if (error == EIO)
		queue.train_packets = 1;
	wire_drop(WIRE_SEND_FAILED, train->packets, &train->peer,
		  error == EMSGSIZE ? "the packet is larger than the path's MTU"
				    : g_strerror(error));
}

static void flush(void)
{
	struct mmsghdr messages[TRAINS];

	for (unsigned int i = queue.sent; i < queue.count; i++)
		messages[i].msg_hdr = message_of(&queue.trains[i]);
	while (queue.sent < queue.count) {
		int sent = sendmmsg(wire.fd, messages + queue.sent, queue.count - queue.sent, 0);

		if (sent > 0) {
			queue.sent += sent;
			wire.last_traffic = clock_now();
		} else if (errno == EAGAIN) {
			ev_io_start(EV_DEFAULT, &queue.writable);
			task_cancel(&queue.task);
			return;
		} else {
			lose_train(&queue.trains[queue.sent++], errno);
		}
	}
	queue.sent = queue.count = queue.used = 0;
	ev_io_stop(EV_DEFAULT, &queue.writable);
	task_cancel(&queue.task);
}

static bool can_join(const struct train *train, const struct train *packet)
{
	struct gid ours = wire_gid(&train->peer), theirs = wire_gid(&packet->peer);

	return train->packets < queue.train_packets && packet->packet_size <= train->packet_size &&
	       train->bytes.iov_len == (size_t)train->packets * train->packet_size &&
	       train->bytes.iov_len + packet->packet_size <= TRAIN_BYTES &&
	       train->traffic_class == packet->traffic_class &&
	       !memcmp(&ours, &theirs, sizeof(ours));
}

void wire_send(const struct packet *packet)
{
	struct train single = {
		.peer = wire_peer(&packet->address.dgid),
		.bytes.iov_base = queue.bytes + queue.used,
		.packet_size = datagram_size(packet),
		.traffic_class = packet->address.traffic_class,
	};
	struct packet sent = *packet;

	if (queue.count == TRAINS || queue.used + single.packet_size > QUEUE_BYTES) {
		wire_drop(WIRE_SEND_OVERFLOW, 1, &single.peer, NULL);
		return;
	}
	if (queue.count == queue.sent || !can_join(&queue.trains[queue.count - 1], &single))
		queue.trains[queue.count++] = single;

	struct train *train = &queue.trains[queue.count - 1];

	/*
	 * The ICRC covers the IPv4 identification. An unconnected socket that forbids fragments
	 * gives a datagram 0, and the packets of a train 0, 1, 2 and so on.
	 */
	sent.ip_id = train->packets++;
	sent.udp_port = ROCE_UDP_PORT;
	sent.address.sgid = wire.gid;
	datagram_encode(&sent, queue.bytes + queue.used);
	subnet_port_count_outside(wire.port, true, frame_size(packet, true));
	train->bytes.iov_len += single.packet_size;
	queue.used += single.packet_size;
	if (ev_is_active(&queue.writable))
		return;
	if (queue.used >= BATCH_BYTES || queue.count == TRAINS)
		flush();
	else
		task_schedule(&queue.task);
}

static void end_of_turn(struct task *task)
{
	flush();
}

static void writable(struct ev_loop *loop, ev_io *watcher, int events)
{
	flush();
	adapter_resume();
}

bool wire_is_full(void)
{
	return ev_is_active(&queue.writable);
}

void wire_send_start(void)
{
	queue.train_packets = TRAIN_PACKETS;
	queue.task.run = end_of_turn;
	ev_io_init(&queue.writable, writable, wire.fd, EV_WRITE);
}

void wire_send_stop(void)
{
	flush();
	task_cancel(&queue.task);
	ev_io_stop(EV_DEFAULT, &queue.writable);
}
