/* Reads a bounded batch of datagrams in each turn, and passes on those that are sound. */
#include <netinet/udp.h>
#include <unistd.h>

#include "daemon/adapter/adapter.h"
#include "daemon/capture.h"
#include "daemon/fault/fault.h"
#include "daemon/loop.h"
#include "daemon/wire/private.h"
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

static struct buffer *buffers;
static struct mmsghdr messages[BATCH];
static struct wire_reader *main_reader;
static struct wire_reader *requests_reader;

static void accept_datagram(const uint8_t *datagram, size_t size, const union wire_address *peer,
			    const struct gid *destination)
{
	static const enum wire_drop drops[FRAME_FAULTS] = {
		[FRAME_TRUNCATED] = WIRE_TRUNCATED,
		[FRAME_BAD_HEADER] = WIRE_BAD_HEADER,
		[FRAME_BAD_LENGTH] = WIRE_BAD_LENGTH,
		[FRAME_BAD_ICRC] = WIRE_BAD_ICRC,
	};
	struct packet packet = {
		.address = { .global = true,
			     .hop_limit = ASSUMED_HOP_LIMIT,
			     .sgid = wire_gid(peer),
			     .dgid = *destination },
		.udp_port = ntohs(peer->in.sin_port),
	};
	enum frame_fault fault = datagram_decode(datagram, size, &packet);

	if (fault) {
		wire_drop(drops[fault], 1, peer, NULL);
		return;
	}
	capture_packet(&packet);
	if (subnet_find_gid(fabric.subnet, &packet.address.sgid)) {
		wire_drop(WIRE_BAD_SOURCE, 1, peer, NULL);
	} else if (wire.port->state != IBV_PORT_ACTIVE) {
		wire_drop(WIRE_PORT_DOWN, 1, peer, NULL);
	} else {
		subnet_port_count_outside(wire.port, false, frame_size(&packet, true));
		if (packet.opcode != OPCODE_CNP && !faults_take_packet(NULL, wire.port, &packet))
			adapter_receive(wire.port, &packet, NULL);
	}
}

/* Returns the size of each datagram that the message joins, and notes what the kernel dropped. */
static size_t read_control(struct wire_reader *reader, struct msghdr *message, size_t size)
{
	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header)) {
		uint32_t value;

		memcpy(&value, CMSG_DATA(header), sizeof(value));
		if (header->cmsg_level == SOL_UDP && value) {
			size = value;
		} else if (header->cmsg_level == SOL_SOCKET &&
			   (int32_t)(value - reader->overflows_seen) > 0) {
			wire_drop(WIRE_RECEIVE_OVERFLOW, value - reader->overflows_seen, NULL,
				  NULL);
			reader->overflows_seen = value;
		}
	}
	return size;
}

static void prepare(unsigned int index)
{
	struct buffer *buffer = &buffers[index];

	buffer->vector = (struct iovec){ buffer->bytes, sizeof(buffer->bytes) };
	messages[index].msg_hdr = (struct msghdr){
		.msg_name = &buffer->peer,
		.msg_namelen = sizeof(buffer->peer),
		.msg_iov = &buffer->vector,
		.msg_iovlen = 1,
		.msg_control = buffer->control,
		.msg_controllen = sizeof(buffer->control),
	};
}

/* The kernel hands back what we send to a group, for other fabrics on this machine. */
static bool is_own_multicast(const struct wire_reader *reader, const union wire_address *peer)
{
	struct gid source = wire_gid(peer);

	return !memcmp(&source, &wire.gid, sizeof(source)) &&
	       wire_is_multicast(&reader->destination);
}

static void receive(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct wire_reader *reader = container_of(watcher, struct wire_reader, readable);
	int count = recvmmsg(watcher->fd, messages, BATCH, 0, NULL);

	for (int i = 0; i < count; i++) {
		size_t total = messages[i].msg_len;
		size_t each = read_control(reader, &messages[i].msg_hdr, total);
		size_t offset = 0;

		prepare(i);
		if (is_own_multicast(reader, &buffers[i].peer))
			continue;
		do {
			accept_datagram(buffers[i].bytes + offset, MIN(each, total - offset),
					&buffers[i].peer, &reader->destination);
			offset += each;
		} while (offset < total);
	}
}

static struct wire_reader *start_reader(int fd, const struct gid *destination, int priority)
{
	struct wire_reader *reader = g_new(struct wire_reader, 1);

	*reader = (struct wire_reader){ .destination = *destination };
	ev_io_init(&reader->readable, receive, fd, EV_READ);
	ev_set_priority(&reader->readable, priority);
	ev_io_start(EV_DEFAULT, &reader->readable);
	return reader;
}

struct wire_reader *wire_reader_new(int fd, const struct gid *destination)
{
	return start_reader(fd, destination, 0);
}

void wire_reader_free(struct wire_reader *reader)
{
	ev_io_stop(EV_DEFAULT, &reader->readable);
	close(reader->readable.fd);
	g_free(reader);
}

void wire_receive_start(void)
{
	buffers = g_new(struct buffer, BATCH);
	for (unsigned int i = 0; i < BATCH; i++)
		prepare(i);
	main_reader = wire_reader_new(wire.fd, &wire.gid);
	/* A request may reuse the QP number of a connection whose end has just arrived. */
	requests_reader = start_reader(wire.requests_fd, &wire.gid, -1);
}

void wire_receive_stop(void)
{
	g_clear_pointer(&main_reader, wire_reader_free);
	g_clear_pointer(&requests_reader, wire_reader_free);
	g_clear_pointer(&buffers, g_free);
}
