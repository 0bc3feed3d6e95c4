/*
 * Prints the subnet manager's reports of ports and multicast groups that come and go.
 *
 *	weft up
 *	weft run -- trap_subscriber &
 *	weft fault link-down h3		# trap 65 fe80::277:6500:0:301 is out of service
 *
 * A subscription lives in the SM, so it is made again whenever the port says that there is a new
 * one. Only one program on a port can take reports.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sm.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>

enum {
	PORT = 1,
	FIRST_TRAP = UMAD_SM_GID_IN_SERVICE_TRAP,
	LAST_TRAP = UMAD_SM_MGID_DESTROYED_TRAP,
	TIMEOUT_MS = 200,
};

struct inform_info {
	uint8_t gid[16];
	__be16 lid_begin;
	__be16 lid_end;
	__be16 reserved;
	uint8_t is_generic;
	uint8_t subscribe;
	__be16 type;
	__be16 trap;
	__be32 qpn_and_response_time;
	__be32 producer;
};

struct gid_notice {
	__be32 type_and_producer;
	__be16 trap;
	uint8_t issuer_and_padding[10];
	uint8_t gid[16];
};

/* libibumad's buffer: the address, then the MAD. */
struct buffer {
	_Alignas(8) uint8_t header[sizeof(struct ib_user_mad)];
	struct umad_sa_packet mad;
};

static struct ibv_context *context;
static int umad;
static int agent;
static uint32_t last_tid;

static void request(uint16_t trap, bool subscribe)
{
	struct inform_info info = {
		.lid_begin = 0xffff,
		.is_generic = 1,
		.subscribe = subscribe,
		.type = 0xffff,
		.trap = htobe16(trap),
		.qpn_and_response_time = htobe32(1 << 8 | 18),
		.producer = htobe32(0xffffff),
	};
	struct buffer buffer = { .mad.mad_hdr = { .base_version = UMAD_BASE_VERSION,
						  .mgmt_class = UMAD_CLASS_SUBN_ADM,
						  .class_version = UMAD_SA_CLASS_VERSION,
						  .method = UMAD_METHOD_SET,
						  .tid = htobe64(++last_tid),
						  .attr_id = htobe16(UMAD_ATTR_INFORM_INFO) } };
	struct ibv_port_attr port;

	if (ibv_query_port(context, PORT, &port))
		errx(1, "cannot query the port");
	memcpy(buffer.mad.data, &info, sizeof(info));
	umad_set_addr(&buffer, port.sm_lid, 1, port.sm_sl, UMAD_QKEY);
	if (umad_send(umad, agent, &buffer, sizeof(buffer.mad), subscribe ? TIMEOUT_MS : 0, 0))
		err(1, "umad_send");
}

static void print_report(struct buffer *buffer)
{
	static const char *const meanings[] = { "is in service", "is out of service", "was created",
						"was deleted" };
	const struct gid_notice *notice = (const struct gid_notice *)buffer->mad.data;
	unsigned int trap = be16toh(notice->trap);
	char gid[INET6_ADDRSTRLEN];

	if (trap >= FIRST_TRAP && trap <= LAST_TRAP)
		printf("trap %u %s %s\n", trap, inet_ntop(AF_INET6, notice->gid, gid, sizeof(gid)),
		       meanings[trap - FIRST_TRAP]);
	/* Without an answer the SM sends the report again. */
	buffer->mad.mad_hdr.method = UMAD_METHOD_REPORT_RESP;
	umad_get_mad_addr(buffer)->qkey = htobe32(UMAD_QKEY);
	if (umad_send(umad, agent, buffer, sizeof(buffer->mad), 0, 0))
		err(1, "umad_send");
}

/* The traps are subscribed to one after another. An SM is silent until its first sweep is over. */
static void receive(unsigned int *next_trap)
{
	struct buffer buffer;
	const struct umad_hdr *header = &buffer.mad.mad_hdr;
	int length = sizeof(buffer.mad);

	if (umad_recv(umad, &buffer, &length, 0) < 0)
		err(1, "umad_recv");
	if (header->method == UMAD_METHOD_REPORT) {
		print_report(&buffer);
		return;
	}
	if ((uint32_t)be64toh(header->tid) != last_tid)
		return;
	if (umad_status(&buffer) != ETIMEDOUT && header->status)
		errx(1, "the SM refused the subscription with status %#x", be16toh(header->status));
	if (umad_status(&buffer) != ETIMEDOUT && ++*next_trap > LAST_TRAP)
		printf("subscribed\n");
	else
		request(*next_trap, true);
}

static bool sm_has_forgotten_us(void)
{
	struct ibv_async_event event;

	if (ibv_get_async_event(context, &event))
		err(1, "ibv_get_async_event");
	ibv_ack_async_event(&event);
	if (event.event_type == IBV_EVENT_DEVICE_FATAL)
		errx(1, "the device has failed");
	return event.event_type == IBV_EVENT_CLIENT_REREGISTER ||
	       event.event_type == IBV_EVENT_SM_CHANGE || event.event_type == IBV_EVENT_PORT_ACTIVE;
}

static void open_port(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	long methods[16 / sizeof(long)] = { 1L << UMAD_METHOD_REPORT };

	if (!devices || !devices[0] || !(context = ibv_open_device(devices[0])))
		errx(1, "there is no RDMA device");
	umad = umad_open_port(ibv_get_device_name(devices[0]), PORT);
	if (umad < 0)
		errx(1, "cannot open the umad device: %s", strerror(-umad));
	agent = umad_register(umad, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, 0, methods);
	if (agent < 0)
		errx(1, "another program on this port takes reports");
	ibv_free_device_list(devices);
}

int main(void)
{
	unsigned int next_trap = FIRST_TRAP;
	sigset_t stops;

	setlinebuf(stdout);
	sigemptyset(&stops);
	sigaddset(&stops, SIGINT);
	sigaddset(&stops, SIGTERM);
	sigprocmask(SIG_BLOCK, &stops, NULL);
	open_port();

	struct pollfd waits[] = { { umad_get_fd(umad), POLLIN },
				  { context->async_fd, POLLIN },
				  { signalfd(-1, &stops, 0), POLLIN } };

	request(next_trap, true);
	while (poll(waits, 3, -1) > 0 && !waits[2].revents) {
		if (waits[0].revents)
			receive(&next_trap);
		if (waits[1].revents && sm_has_forgotten_us())
			request(next_trap = FIRST_TRAP, true);
	}
	for (unsigned int trap = FIRST_TRAP; trap < next_trap; trap++)
		request(trap, false);
	umad_close_port(umad);
	return ibv_close_device(context);
}
