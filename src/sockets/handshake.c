#include "sockets/handshake.h"

#include <endian.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <sys/random.h>

#include "sockets/anchor.h"
#include "sockets/descriptors.h"
#include "sockets/device.h"
#include "sockets/history.h"
#include "sockets/libc.h"
#include "sockets/link.h"
#include "sockets/service.h"
#include "sockets/young.h"

enum {
	RESOLVE_TIMEOUT_MS = 2000,
	PORT_ATTEMPTS = 32,
	RETRIES = 7,
	USUAL_FIRST_PORT = 32768,
};

#define DEVICE_SEARCH_INTERVAL (10 * SECONDS)

static const char no_device[] = "this host has no RDMA device";
static const char no_route[] = "RDMA has no route to the peer";
static const char no_port[] = "its port could not be had on rdma_cm";
static const char no_resources[] = "RDMA resources ran out";

static struct rdma_event_channel *channel;

static bool open_channel(void)
{
	static uint64_t next_search;
	struct ibv_context **contexts;

	if (channel || now() < next_search)
		return channel;
	call_block_signals();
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

	call_block_signals();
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

/* Has the kernel choose on a socket of our own, as the program's can be bound only once. */
static int suggest_odd_port(union address *source)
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
	source->v4.sin_port |= htons(1);
	return error;
}

static int family_of(int fd)
{
	int family = AF_INET;

	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) });
	return family;
}

/* TCP and rdma_cm hand out their ports apart, and we need one that is free in both. */
static int bind_and_listen(struct connection *connection, union address source)
{
	int error = -EADDRINUSE, family = family_of(connection->fd);

	for (int i = 0; i < PORT_ATTEMPTS && error == -EADDRINUSE; i++) {
		error = suggest_odd_port(&source) ?: listen_at(connection, source.v4.sin_port);
		if (!error && (error = address_bind(connection->fd, family, &source))) {
			rdma_destroy_id(connection->listener);
			connection->listener = NULL;
		}
	}
	return error;
}

/* connect() then chooses the port, as it would for an unbound socket. */
static int bind_address_alone(int fd, union address source)
{
	source.v4.sin_port = 0;
	setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ true }, sizeof(int));
	return address_bind(fd, family_of(fd), &source);
}

static const char *begin_connecting(struct connection *connection, enum phase phase)
{
	if (connection_start(connection, phase))
		return no_resources;
	connection->owner = connection->is_client = true;
	connection->youth = (struct youth){ now(), .offered_at_once = phase == PHASE_OFFERED };
	if (phase == PHASE_YOUNG) {
		connection_lock(connection);
		young_begin(connection);
		connection_unlock(connection);
	}
	return NULL;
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
	if (!settings.require_rdma && !bound.v4.sin_port && history_expects_short(server) &&
	    (!address_is_wildcard(&bound) || !bind_address_alone(fd, source)))
		return begin_connecting(connection, PHASE_YOUNG);
	if (bound.v4.sin_port ? listen_at(connection, bound.v4.sin_port)
			      : bind_and_listen(connection, source))
		return no_port;
	return begin_connecting(connection, PHASE_OFFERED);
}

const char *handshake_offer_late(struct connection *connection)
{
	union address local;

	if (!open_channel())
		return no_device;
	if (!address_of_socket(&local, connection->fd) || listen_at(connection, local.v4.sin_port))
		return no_port;
	return NULL;
}

/* The first port that the kernel would choose for a socket. The peer's is likely to agree. */
static unsigned first_ephemeral_port(void)
{
	static unsigned first;
	char text[16] = "";
	int fd;

	if (first)
		return first;
	fd = open("/proc/sys/net/ipv4/ip_local_port_range", O_RDONLY | O_CLOEXEC);
	if (fd >= 0 && read(fd, text, sizeof(text) - 1) > 0)
		first = strtoul(text, NULL, 10);
	close(fd);
	return first = first ?: USUAL_FIRST_PORT;
}

bool handshake_hints_at_offer(const union address *client)
{
	unsigned port = ntohs(client->v4.sin_port);

	/* A lower one is the program's own choice, and tells nothing. */
	return port % 2 || port < first_ephemeral_port();
}

void handshake_begin_serving(struct connection *connection)
{
	int low_water = 1;

	connection->owner = true;
	connection->youth.birth = now();
	getsockopt(connection->fd, SOL_SOCKET, SO_RCVLOWAT, &low_water,
		   &(socklen_t){ sizeof(low_water) });
	if (low_water > 1)
		connection_stay_on_tcp(connection, "it has SO_RCVLOWAT");
	else if (settings.require_rdma || handshake_hints_at_offer(&connection->peer))
		handshake_dial(connection);
	else
		young_begin(connection);
}

void handshake_dial(struct connection *connection)
{
	union address local;

	call_block_signals();
	connection_move(connection, PHASE_DIALING);
	if (!address_of_socket(&local, connection->fd) ||
	    !address_of_peer(&connection->peer, connection->fd)) {
		connection_stay_on_tcp(connection, "it was closed before the switch");
	} else if (!open_channel()) {
		connection_stay_on_tcp(connection, no_device);
	} else if (rdma_create_id(channel, &connection->id, connection, RDMA_PS_TCP)) {
		connection->id = NULL;
		connection_stay_on_tcp(connection, no_resources);
	} else {
		local.v4.sin_port = 0;
		if (rdma_resolve_addr(connection->id, &local.any, &connection->peer.any,
				      RESOLVE_TIMEOUT_MS))
			young_take_silence(connection, no_route);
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
	struct stream *stream = connection->stream;
	struct dial dial = { htobe64(WIRE_MAGIC), .consumed = htobe64(stream->in.consumed),
			     .written = htobe64(stream->out.written),
			     .requires_rdma = htobe64(settings.require_rdma) };
	struct rdma_conn_param request;
	union address local;

	if (!address_of_socket(&local, connection->fd) || link_create(connection)) {
		connection_stay_on_tcp(connection, no_resources);
		return;
	}
	dial.server_port = htobe64(ntohs(local.v4.sin_port));
	request = parameters(connection, &dial, sizeof(dial));
	connection->youth.dialed_consumed = stream->in.consumed;
	if (rdma_connect(connection->id, &request))
		young_take_silence(connection, no_route);
}

static void note_switched_client(const struct connection *connection)
{
	union address host = connection->peer;

	host.v4.sin_port = 0;
	history_note_switch(&host, false);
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
	stream->in.received = connection->youth.dialed_consumed;
	/* Bytes that the program may have been told of stay readable until RDMA brings them. */
	stream->in.trusts_copies = stream->was_young;
	stream->out.posted = stream->out.written;
	note_switched_client(connection);
	link_await_proof(connection->link);
	counters.rdma_connections++;
	connection_move(connection, PHASE_RDMA);
}

static void take_rejection(struct connection *connection, const struct postponement *postponement)
{
	struct inbox *in = &connection->stream->in;
	uint64_t tcp_bytes = be64toh(postponement->tcp_bytes);
	bool is_postponed = be64toh(postponement->magic) == WIRE_MAGIC;

	if (is_postponed && connection->stream->was_young) {
		note_switched_client(connection);
		young_take_postponement(connection, tcp_bytes);
	} else if (is_postponed && tcp_bytes > in->consumed) {
		in->promised = tcp_bytes;
		connection_move(connection, PHASE_CATCHING_UP);
		connection_notify(connection, POLLIN);
	} else {
		young_take_refusal(connection, "the client did not offer RDMA");
	}
}

static void postpone(struct connection *connection, struct rdma_cm_id *id)
{
	struct outbox *out = &connection->stream->out;
	const struct postponement postponement = { htobe64(WIRE_MAGIC), htobe64(out->released) };

	out->holding |= !connection->stream->was_young;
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

/* A young stream is shut down on the anchor at once, which leaves no way for records. */
static bool is_offering(const struct stream *stream)
{
	return stream->phase == PHASE_OFFERED ||
	       (stream->phase == PHASE_YOUNG && !stream->out.shut && !stream->in.shut);
}

static void take_dial(struct connection *connection, struct rdma_cm_id *id, const struct dial *dial)
{
	struct stream *stream = connection->stream;
	struct answer answer = { htobe64(WIRE_MAGIC) };
	struct rdma_conn_param reply;
	uint64_t consumed = be64toh(dial->consumed);
	bool is_level = be64toh(dial->written) == stream->in.consumed;

	if (!is_offering(stream) || !comes_from_server(connection, id, dial) ||
	    consumed > stream->out.flushed) {
		rdma_reject(id, NULL, 0);
		rdma_destroy_id(id);
		return;
	}
	history_note_switch(&connection->peer, dial->requires_rdma);
	if (stream->was_young)
		young_take_dial(connection, is_level || consumed < stream->out.released);
	if (consumed < stream->out.released || !is_level) {
		postpone(connection, id);
		return;
	}
	outbox_release(stream, consumed);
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
			young_take_silence(connection, no_route);
	} else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		send_dial(connection);
	} else if (type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
		take_answer(connection, &data->answer);
	} else if (type == RDMA_CM_EVENT_REJECTED) {
		take_rejection(connection, &data->postponement);
	} else {
		young_take_silence(connection, no_route);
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
