/*
 * Packets wait for the end of the turn, and leave in one system call. Packets of one size to one
 * peer are joined into a "train": one buffer, which the kernel or the network card cuts into
 * datagrams (UDP_SEGMENT).
 */
#include "daemon/wire/send.h"

#include <errno.h>
#include <netinet/udp.h>

#include "daemon/wire/address.h"
#include "daemon/wire/drops.h"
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

struct wire_sender {
	struct wire *wire;
	struct train trains[TRAINS];
	unsigned int sent, count; /* of `trains` */
	uint8_t bytes[QUEUE_BYTES];
	size_t used;		    /* of `bytes` */
	unsigned int train_packets; /* the most in one train */
	struct task task;
	ev_io writable; /* active while the socket is full */
};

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

static struct msghdr message_of(const struct wire *wire, struct train *train)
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
		add_control(&message, wire_is_ipv4(wire) ? SOL_IP : SOL_IPV6,
			    wire_is_ipv4(wire) ? IP_TOS : IPV6_TCLASS, &train->traffic_class,
			    sizeof(train->traffic_class));
	return message;
}

static void lose_train(struct wire *wire, const struct train *train, int error)
{
	/* Linux refuses trains on a route with IPsec, or whose device computes no checksums. */
	if (error == EIO)
		wire->sender->train_packets = 1;
	wire_drop(wire, HW_WIRE_SEND_FAILED, train->packets, &train->peer,
		  error == EMSGSIZE ? "the packet is larger than the path's MTU"
				    : g_strerror(error));
}

static void flush(struct wire *wire)
{
	struct wire_sender *sender = wire->sender;
	struct mmsghdr messages[TRAINS];

	for (unsigned int i = sender->sent; i < sender->count; i++)
		messages[i].msg_hdr = message_of(wire, &sender->trains[i]);
	while (sender->sent < sender->count) {
		int sent = sendmmsg(wire->fd, messages + sender->sent, sender->count - sender->sent,
				    0);

		if (sent > 0) {
			sender->sent += sent;
			wire->last_sent = clock_now(wire->fabric->loop);
		} else if (errno == EAGAIN) {
			ev_io_start(wire->fabric->loop->ev, &sender->writable);
			task_cancel(&sender->task);
			return;
		} else {
			lose_train(wire, &sender->trains[sender->sent++], errno);
		}
	}
	sender->sent = sender->count = sender->used = 0;
	ev_io_stop(wire->fabric->loop->ev, &sender->writable);
	task_cancel(&sender->task);
}

static bool can_join(const struct wire_sender *sender, const struct train *train,
		     const struct train *packet)
{
	struct gid ours = wire_gid(&train->peer), theirs = wire_gid(&packet->peer);

	return train->packets < sender->train_packets &&
	       packet->packet_size <= train->packet_size &&
	       train->bytes.iov_len == (size_t)train->packets * train->packet_size &&
	       train->bytes.iov_len + packet->packet_size <= TRAIN_BYTES &&
	       train->traffic_class == packet->traffic_class &&
	       !memcmp(&ours, &theirs, sizeof(ours));
}

void wire_send(struct link_gateway *gateway, const struct frame *frame)
{
	struct wire *wire = wire_of(gateway);
	struct wire_sender *sender = wire->sender;
	const struct packet *packet = &frame->packet;
	struct train single = {
		.peer = wire_peer(wire, &packet->address.dgid),
		.bytes.iov_base = sender->bytes + sender->used,
		.packet_size = datagram_size(packet),
		.traffic_class = packet->address.traffic_class,
	};
	struct packet sent = *packet;

	if (sender->count == TRAINS || sender->used + single.packet_size > QUEUE_BYTES) {
		wire_drop(wire, HW_WIRE_SEND_OVERFLOW, 1, &single.peer, NULL);
		return;
	}
	if (sender->count == sender->sent ||
	    !can_join(sender, &sender->trains[sender->count - 1], &single))
		sender->trains[sender->count++] = single;

	struct train *train = &sender->trains[sender->count - 1];

	/*
	 * The ICRC covers the IPv4 identification. An unconnected socket that forbids fragments
	 * gives a datagram 0, and the packets of a train 0, 1, 2 and so on.
	 */
	sent.ip_id = train->packets++;
	sent.udp_port = ROCE_UDP_PORT;
	sent.address.sgid = wire->gid;
	datagram_encode(&sent, sender->bytes + sender->used);
	subnet_port_count_outside(wire->port->subnet, true, frame_size(packet, true));
	train->bytes.iov_len += single.packet_size;
	sender->used += single.packet_size;
	if (ev_is_active(&sender->writable))
		return;
	if (sender->used >= BATCH_BYTES || sender->count == TRAINS)
		flush(wire);
	else
		task_schedule(&sender->task);
}

static void end_of_turn(struct task *task)
{
	flush(container_of(task, struct wire_sender, task)->wire);
}

static void writable(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct wire *wire = container_of(watcher, struct wire_sender, writable)->wire;

	flush(wire);
	link_wake(wire->fabric->link);
}

bool wire_is_full(struct link_gateway *gateway)
{
	return ev_is_active(&wire_of(gateway)->sender->writable);
}

void wire_send_start(struct wire *wire)
{
	struct wire_sender *sender = wire->sender = g_new0(struct wire_sender, 1);

	sender->wire = wire;
	sender->train_packets = TRAIN_PACKETS;
	task_init(&sender->task, wire->fabric->loop, end_of_turn);
	ev_io_init(&sender->writable, writable, wire->fd, EV_WRITE);
}

void wire_send_stop(struct wire *wire)
{
	flush(wire);
	task_cancel(&wire->sender->task);
	ev_io_stop(wire->fabric->loop->ev, &wire->sender->writable);
	g_clear_pointer(&wire->sender, g_free);
}
