/* Reads a bounded batch of datagrams in each turn, and passes on those that are sound. */
#include "daemon/wire/receive.h"

#include <netinet/udp.h>
#include <unistd.h>

#include "daemon/wire/address.h"
#include "daemon/wire/drops.h"
#include "daemon/wire/socket.h"
#include "proto/frame.h"

enum {
	BATCH = 32,
	BUFFER_BYTES = 1 << 16, /* the kernel may join the datagrams of a flow into one this long */
	ASSUMED_HOP_LIMIT = 64,
};

struct buffer {
	union wire_address peer;
	struct iovec vector;
	_Alignas(struct cmsghdr) uint8_t control[2 * CMSG_SPACE(sizeof(int))];
	uint8_t bytes[BUFFER_BYTES];
};

/* Passes on what arrives at one socket. */
struct reader {
	struct wire *wire;
	ev_io readable;
	struct gid destination; /* what the socket is bound to */
	uint32_t overflows_seen;
};

struct wire_receiver {
	struct reader main;
	struct reader requests;
	GList *groups; /* of struct reader */
	/* All the readers use these. */
	struct mmsghdr messages[BATCH];
	struct buffer buffers[BATCH];
};

static void accept_datagram(struct wire *wire, const uint8_t *datagram, size_t size,
			    const union wire_address *peer, const struct gid *destination)
{
	static const enum hw_counter drops[FRAME_FAULTS] = {
		[FRAME_TRUNCATED] = HW_WIRE_TRUNCATED,
		[FRAME_BAD_HEADER] = HW_WIRE_BAD_HEADER,
		[FRAME_BAD_LENGTH] = HW_WIRE_BAD_LENGTH,
		[FRAME_BAD_ICRC] = HW_WIRE_BAD_ICRC,
	};
	struct frame frame = {
		.destination = wire->port->subnet,
		.packet.address = { .global = true,
				    .hop_limit = ASSUMED_HOP_LIMIT,
				    .sgid = wire_gid(peer),
				    .dgid = *destination },
		.packet.udp_port = ntohs(peer->in.sin_port),
	};
	enum frame_fault fault = datagram_decode(datagram, size, &frame.packet);

	if (fault) {
		wire_drop(wire, drops[fault], 1, peer, NULL);
		return;
	}
	link_show(wire->fabric->link, &frame);
	if (subnet_find_gid(wire->fabric->subnet, &frame.packet.address.sgid)) {
		wire_drop(wire, HW_WIRE_BAD_SOURCE, 1, peer, NULL);
	} else if (frame.destination->state != IBV_PORT_ACTIVE) {
		wire_drop(wire, HW_WIRE_PORT_DOWN, 1, peer, NULL);
	} else {
		subnet_port_count_outside(frame.destination, false,
					  frame_size(&frame.packet, true));
		if (frame.packet.opcode != OPCODE_CNP)
			link_enter(wire->fabric->link, &frame);
	}
}

/* Returns the size of each datagram that the message joins, and notes what the kernel dropped. */
static size_t read_control(struct reader *reader, struct msghdr *message, size_t size)
{
	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header)) {
		uint32_t value;

		memcpy(&value, CMSG_DATA(header), sizeof(value));
		if (header->cmsg_level == SOL_UDP && value) {
			size = value;
		} else if (header->cmsg_level == SOL_SOCKET &&
			   (int32_t)(value - reader->overflows_seen) > 0) {
			wire_drop(reader->wire, HW_WIRE_RECEIVE_OVERFLOW,
				  value - reader->overflows_seen, NULL, NULL);
			reader->overflows_seen = value;
		}
	}
	return size;
}

static void prepare(struct wire_receiver *receiver, unsigned int index)
{
	struct buffer *buffer = &receiver->buffers[index];

	buffer->vector = (struct iovec){ buffer->bytes, sizeof(buffer->bytes) };
	receiver->messages[index].msg_hdr = (struct msghdr){
		.msg_name = &buffer->peer,
		.msg_namelen = sizeof(buffer->peer),
		.msg_iov = &buffer->vector,
		.msg_iovlen = 1,
		.msg_control = buffer->control,
		.msg_controllen = sizeof(buffer->control),
	};
}

/* The kernel hands back what we send to a group, for other fabrics on this machine. */
static bool is_own_multicast(const struct reader *reader, const union wire_address *peer)
{
	struct gid source = wire_gid(peer);

	return !memcmp(&source, &reader->wire->gid, sizeof(source)) &&
	       gid_is_multicast(&reader->destination);
}

static void receive(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct reader *reader = container_of(watcher, struct reader, readable);
	struct wire *wire = reader->wire;
	struct mmsghdr *messages = wire->receiver->messages;
	const struct buffer *buffers = wire->receiver->buffers;
	int count = recvmmsg(watcher->fd, messages, BATCH, 0, NULL);

	for (int i = 0; i < count; i++) {
		size_t total = messages[i].msg_len;
		size_t each = read_control(reader, &messages[i].msg_hdr, total);
		size_t offset = 0;

		prepare(wire->receiver, i);
		if (is_own_multicast(reader, &buffers[i].peer))
			continue;
		do {
			accept_datagram(wire, buffers[i].bytes + offset, MIN(each, total - offset),
					&buffers[i].peer, &reader->destination);
			offset += each;
		} while (offset < total);
	}
}

static void start_reader(struct reader *reader, struct wire *wire, int fd,
			 const struct gid *destination, int priority)
{
	*reader = (struct reader){ wire, .destination = *destination };
	ev_io_init(&reader->readable, receive, fd, EV_READ);
	ev_set_priority(&reader->readable, priority);
	ev_io_start(wire->fabric->loop->ev, &reader->readable);
}

static void stop_reader(struct reader *reader)
{
	ev_io_stop(reader->wire->fabric->loop->ev, &reader->readable);
}

int wire_join(struct link_gateway *gateway, const struct gid *group)
{
	struct wire *wire = wire_of(gateway);
	int fd = wire_open_group_socket(wire, group);

	if (fd < 0)
		return fd;

	struct reader *reader = g_new(struct reader, 1);

	start_reader(reader, wire, fd, group, 0);
	wire->receiver->groups = g_list_prepend(wire->receiver->groups, reader);
	return 0;
}

static void free_group_reader(void *data)
{
	struct reader *reader = data;

	stop_reader(reader);
	close(reader->readable.fd);
	g_free(reader);
}

static int compare_destination(const void *reader, const void *group)
{
	return memcmp(&((const struct reader *)reader)->destination, group, sizeof(struct gid));
}

void wire_leave(struct link_gateway *gateway, const struct gid *group)
{
	struct wire_receiver *receiver = wire_of(gateway)->receiver;
	GList *found = g_list_find_custom(receiver->groups, group, compare_destination);

	if (!found)
		return;
	free_group_reader(found->data);
	receiver->groups = g_list_delete_link(receiver->groups, found);
}

void wire_receive_start(struct wire *wire)
{
	struct wire_receiver *receiver = wire->receiver = g_new(struct wire_receiver, 1);

	receiver->groups = NULL;
	for (unsigned int i = 0; i < BATCH; i++)
		prepare(receiver, i);
	start_reader(&receiver->main, wire, wire->fd, &wire->gid, 0);
	/* Read last: a request may reuse the QP number of a connection whose end has just arrived.
	 */
	start_reader(&receiver->requests, wire, wire->requests_fd, &wire->gid, -1);
}

void wire_receive_stop(struct wire *wire)
{
	stop_reader(&wire->receiver->main);
	stop_reader(&wire->receiver->requests);
	g_list_free_full(wire->receiver->groups, free_group_reader);
	g_clear_pointer(&wire->receiver, g_free);
}
