#include "sockets/handshake.h"

#include <endian.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <sys/random.h>

#include "sockets/anchor.h"
#include "sockets/descriptors.h"
#include "sockets/device.h"
#include "sockets/libc.h"
#include "sockets/link.h"
#include "sockets/service.h"

enum {
	RESOLVE_TIMEOUT_MS = 2000,
	PORT_ATTEMPTS = 32,
	RETRIES = 7,
};

#define DEVICE_SEARCH_INTERVAL (10 * SECONDS)

static const char no_device[] = "this host has no RDMA device";
static const char no_route[] = "RDMA has no route to the peer";
static const char no_resources[] = "RDMA resources ran out";

static struct rdma_event_channel *channel;

static bool open_channel(void)
{
	static uint64_t next_search;
	struct ibv_context **contexts;

	if (channel || now() < next_search)
		return channel;
	small_numbers_take();
	channel = rdma_create_event_channel();
	/* librdmacm would otherwise open its own contexts whenever an id first meets a device. */
	if (channel && (contexts = rdma_get_devices(NULL))) {
		/* The kernel makes these in a call that no hook understands. */
		for (struct ibv_context **context = contexts; *context; context++)
			library_descriptor_made((*context)->async_fd);
		rdma_free_devices(contexts);
	}
	small_numbers_free();
	if (!channel) {
		next_search = errno == EMFILE ? 0 : now() + DEVICE_SEARCH_INTERVAL;
		return false;
	}
	if (service_listen(channel->fd, SOURCE_CM)) {
		rdma_destroy_event_channel(channel);
		channel = NULL;
	}
	return channel;
}

void handshake_after_fork(void)
{
	/* While a child held this, the parent's death would disconnect nothing. */
	if (channel) {
		descriptor_set(channel->fd, KIND_FOREIGN, NULL);
		rdma_destroy_event_channel(channel);
	}
	channel = NULL;
}

static int listen_at(struct connection *connection, in_port_t port)
{
	union address any = { .v4 = { connection->peer.any.sa_family, port } };
	struct rdma_cm_id *id;
	int error;

	if (rdma_create_id(channel, &id, connection, RDMA_PS_TCP))
		return -errno;
	if (!rdma_bind_addr(id, &any.any) && !rdma_listen(id, 1)) {
		connection->listener = id;
		return 0;
	}
	error = -errno;
	rdma_destroy_id(id);
	return error;
}

/* Has the kernel choose a port on a socket of our own, as the program's can be bound only once. */
static int suggest_port(union address *source)
{
	int family = source->any.sa_family;
	int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int error;

	if (fd < 0)
		return -errno;
	source->v4.sin_port = 0;
	error = address_bind(fd, family, source);
	if (!error && !address_of_socket(source, fd))
		error = -errno;
	close(fd);
	return error;
}

/* TCP and rdma_cm hand out their ports apart, and we need one that is free in both. */
static int bind_and_listen(struct connection *connection, union address source)
{
	int error = -EADDRINUSE, family = AF_INET;

	getsockopt(connection->fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) });
	for (int i = 0; i < PORT_ATTEMPTS && error == -EADDRINUSE; i++) {
		error = suggest_port(&source) ?: listen_at(connection, source.v4.sin_port);
		if (!error && (error = address_bind(connection->fd, family, &source))) {
			rdma_destroy_id(connection->listener);
			connection->listener = NULL;
		}
	}
	return error;
}

const char *handshake_offer(int fd, const union address *server)
{
	union address bound = { 0 }, source = *server;
	struct connection *connection;

	if (!open_channel())
		return no_device;
	/*
	 * The server dials the address that TCP shows it, so that must be the one RDMA knows us by.
	 */
	if (!address_is_this_host(server) && !address_is_wildcard(server) &&
	    !route_find_source(server, &source))
		return no_route;
	if (kind_of(fd) != KIND_UNCONNECTED || !address_of_socket(&bound, fd))
		return "it was closed before the switch";
	connection = descriptors[fd].connection;
	connection->peer = *server;
	if (!address_is_wildcard(&bound))
		source = bound;
	if (bound.v4.sin_port ? listen_at(connection, bound.v4.sin_port)
			      : bind_and_listen(connection, source))
		return "its port could not be had on rdma_cm";
	if (connection_start(connection, PHASE_OFFERED))
		return no_resources;
	connection->owner = true;
	return NULL;
}

void handshake_dial(struct connection *connection)
{
	union address local;
	int low_water = 1;

	connection->owner = true;
	connection_move(connection, PHASE_DIALING);
	getsockopt(connection->fd, SOL_SOCKET, SO_RCVLOWAT, &low_water,
		   &(socklen_t){ sizeof(low_water) });
	if (!address_of_socket(&local, connection->fd) ||
	    !address_of_peer(&connection->peer, connection->fd)) {
		connection_stay_on_tcp(connection, "it was closed before the switch");
	} else if (low_water > 1) {
		connection_stay_on_tcp(connection, "it has SO_RCVLOWAT");
	} else if (!open_channel()) {
		connection_stay_on_tcp(connection, no_device);
	} else if (rdma_create_id(channel, &connection->id, connection, RDMA_PS_TCP)) {
		connection->id = NULL;
		connection_stay_on_tcp(connection, no_resources);
	} else {
		local.v4.sin_port = 0;
		if (rdma_resolve_addr(connection->id, &local.any, &connection->peer.any,
				      RESOLVE_TIMEOUT_MS))
			connection_stay_on_tcp(connection, no_route);
	}
}

static struct rdma_conn_param parameters(struct connection *connection, const void *data,
					 size_t length)
{
	return (struct rdma_conn_param){
		.private_data = data,
		.private_data_len = length,
		.retry_count = RETRIES,
		.rnr_retry_count = RETRIES,
		.qp_num = link_qp_number(connection->link),
	};
}

static void send_dial(struct connection *connection)
{
	struct dial dial = { htobe64(WIRE_MAGIC),
			     .consumed = htobe64(connection->stream->in.consumed) };
	struct rdma_conn_param request;
	union address local;

	if (!address_of_socket(&local, connection->fd) || link_create(connection)) {
		connection_stay_on_tcp(connection, no_resources);
		return;
	}
	dial.server_port = htobe64(ntohs(local.v4.sin_port));
	request = parameters(connection, &dial, sizeof(dial));
	if (rdma_connect(connection->id, &request))
		connection_stay_on_tcp(connection, no_route);
}

static void take_answer(struct connection *connection, const struct answer *answer)
{
	struct stream *stream = connection->stream;
	int error;

	if (be64toh(answer->magic) != WIRE_MAGIC) {
		connection_stay_on_tcp(connection, "another program has the client's RDMA port");
		return;
	}
	stream->greeting.nonce = answer->nonce;
	if (getrandom(&stream->greeting.secret, sizeof(uint64_t), 0) < 0 ||
	    link_connect(connection->link) || rdma_establish(connection->id)) {
		connection_stay_on_tcp(connection, no_resources);
		return;
	}
	error = anchor_send_greeting(connection);
	if (error) {
		connection_fail(connection, -error);
		return;
	}
	stream->in.copy_end = COPY_EARLY;
	stream->in.received = stream->in.consumed;
	link_await_proof(connection->link);
	counters.rdma_connections++;
	connection_move(connection, PHASE_RDMA);
}

static void take_rejection(struct connection *connection, const struct postponement *postponement)
{
	struct inbox *in = &connection->stream->in;

	if (be64toh(postponement->magic) != WIRE_MAGIC ||
	    be64toh(postponement->tcp_bytes) <= in->consumed) {
		connection_stay_on_tcp(connection, "the client did not offer RDMA");
		return;
	}
	in->promised = be64toh(postponement->tcp_bytes);
	connection_move(connection, PHASE_CATCHING_UP);
	connection_notify(connection, POLLIN);
}

static void postpone(struct connection *connection, struct rdma_cm_id *id)
{
	struct outbox *out = &connection->stream->out;
	const struct postponement postponement = { htobe64(WIRE_MAGIC), htobe64(out->released) };

	out->holding = true;
	out->unkept = false;
	rdma_reject(id, &postponement, sizeof(postponement));
	rdma_destroy_id(id);
}

static bool comes_from_server(const struct connection *connection, struct rdma_cm_id *id,
			      const struct dial *dial)
{
	const union address *server = &connection->peer;
	union address from, to;

	address_from(&from, rdma_get_peer_addr(id), sizeof(from));
	address_from(&to, rdma_get_local_addr(id), sizeof(to));
	if (be64toh(dial->magic) != WIRE_MAGIC ||
	    be64toh(dial->server_port) != ntohs(server->v4.sin_port))
		return false;
	if (address_is_this_host(server) || address_is_wildcard(server))
		return address_same_host(&from, &to);
	return address_same_host(&from, server);
}

static void take_dial(struct connection *connection, struct rdma_cm_id *id, const struct dial *dial)
{
	struct stream *stream = connection->stream;
	struct answer answer = { htobe64(WIRE_MAGIC) };
	struct rdma_conn_param reply;

	if (stream->phase != PHASE_OFFERED || !comes_from_server(connection, id, dial)) {
		rdma_reject(id, NULL, 0);
		rdma_destroy_id(id);
		return;
	}
	if (be64toh(dial->consumed) != stream->out.released) {
		postpone(connection, id);
		return;
	}
	connection->id = id;
	stream->out.unkept = false;
	if (getrandom(&answer.nonce, sizeof(answer.nonce), 0) < 0 || link_create(connection) ||
	    link_connect(connection->link)) {
		connection_stay_on_tcp(connection, no_resources);
		return;
	}
	stream->greeting.nonce = answer.nonce;
	reply = parameters(connection, &answer, sizeof(answer));
	if (rdma_accept(id, &reply))
		connection_stay_on_tcp(connection, "the server gave up the switch");
	else
		connection_move(connection, PHASE_ANSWERED);
}

union private_data {
	struct dial dial;
	struct answer answer;
	struct postponement postponement;
};

/* Dials wait in line, here and at a busy client. While the line moves, those behind keep waiting.
 */
static void extend_later_dials(const struct connection *connection)
{
	for (struct connection *later = LIST_FIRST(&connections); later != connection;
	     later = LIST_NEXT(later, entry))
		if (later->seen_phase == PHASE_DIALING)
			later->phase_deadline = 0;
}

static void take_dialing_event(struct connection *connection, enum rdma_cm_event_type type,
			       const union private_data *data)
{
	/* Our own work, such as opening the device, is not held against the client. */
	connection->phase_deadline = 0;
	extend_later_dials(connection);
	if (type == RDMA_CM_EVENT_ADDR_RESOLVED) {
		if (rdma_resolve_route(connection->id, RESOLVE_TIMEOUT_MS))
			connection_stay_on_tcp(connection, no_route);
	} else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		send_dial(connection);
	} else if (type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
		take_answer(connection, &data->answer);
	} else if (type == RDMA_CM_EVENT_REJECTED) {
		take_rejection(connection, &data->postponement);
	} else {
		connection_stay_on_tcp(connection, no_route);
	}
}

static void take_event(struct connection *connection, struct rdma_cm_id *id,
		       enum rdma_cm_event_type type, const union private_data *data)
{
	enum phase phase = connection->stream->phase;

	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		take_dial(connection, id, &data->dial);
	} else if (phase == PHASE_DIALING) {
		take_dialing_event(connection, type, data);
	} else if (phase > PHASE_RDMA || id != connection->id) {
		return;
	} else if (type == RDMA_CM_EVENT_REJECTED && phase == PHASE_ANSWERED) {
		/* The server greets only after it has established, and rejects only before. */
		connection_stay_on_tcp(connection, "the server gave up the switch");
	} else if (type == RDMA_CM_EVENT_DISCONNECTED || type == RDMA_CM_EVENT_REJECTED) {
		connection->disconnected = connection->stirred = true;
	} else if (type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
		connection_fail(connection, ENODEV);
	} else if (type == RDMA_CM_EVENT_UNREACHABLE || type == RDMA_CM_EVENT_CONNECT_ERROR) {
		connection_fail(connection, ETIMEDOUT);
	}
}

static void lose_channel(void)
{
	struct connection *connection;

	LIST_FOREACH(connection, &connections, entry) {
		if (!connection->id && !connection->listener)
			continue;
		connection_lock(connection);
		if (connection->link)
			connection_fail(connection, ENODEV);
		else
			connection_stay_on_tcp(connection, no_device);
		connection_advance(connection);
		connection_unlock(connection);
	}
	connections_sweep();
	service_ignore(channel->fd);
	rdma_destroy_event_channel(channel);
	channel = NULL;
}

void handshake_take_event(void)
{
	struct rdma_cm_event *event;

	if (!channel)
		return;
	if (rdma_get_cm_event(channel, &event)) {
		if (errno != EAGAIN)
			lose_channel();
		return;
	}
	const struct rdma_conn_param *given = &event->param.conn;
	enum rdma_cm_event_type type = event->event;
	struct rdma_cm_id *id = event->id;
	struct connection *connection = id->context;
	union private_data data = { .answer = { 0 } };

	if (given->private_data)
		memcpy(&data, given->private_data, MIN(sizeof(data), given->private_data_len));
	rdma_ack_cm_event(event);
	/* What was sent before a disconnection is delivered before it. */
	devices_poll();
	connection_lock(connection);
	take_event(connection, id, type, &data);
	connection_advance(connection);
	connection_unlock(connection);
}
