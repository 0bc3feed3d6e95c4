/*
 * cm_random SEED COUNT
 *
 * Writes commands straight to the rdma_cm device: plausible ones in any order, some of them cut
 * short or with a byte changed. Prints how often each event came.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_cma_abi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	SLOTS = 12,
	FILES = 2,
	COMMANDS = UCMA_CMD_JOIN_MCAST + 2, /* one that does not exist, too */
};

union command {
	struct ucma_abi_cmd_hdr header;
	struct ucma_abi_create_id create;
	struct ucma_abi_query query;   /* as are all that have a response, an id and a number */
	struct ucma_abi_listen listen; /* as are all that have an id and a number */
	struct ucma_abi_bind_ip bind_ip;
	struct ucma_abi_bind bind;
	struct ucma_abi_resolve_ip resolve_ip;
	struct ucma_abi_resolve_addr resolve;
	struct ucma_abi_connect connect;
	struct ucma_abi_accept accept;
	struct ucma_abi_join_ip_mcast join_ip;
	struct ucma_abi_join_mcast join;
	struct ucma_abi_set_option option;
};

static union {
	struct ucma_abi_event_resp event;
	uint32_t id;
	char room[1024];
} response;

static struct slot {
	uint32_t id;
	int file;
} slots[SLOTS];

static int files[FILES];
static unsigned int events[RDMA_CM_EVENT_TIMEWAIT_EXIT + 1];

static unsigned int below(unsigned int limit)
{
	return random() % limit;
}

static uint16_t put_address(void *to, const char *text)
{
	static const char *const texts[] = { "127.1.0.1", "127.0.0.1", "0.0.0.0", "127.1.0.1" };
	struct sockaddr_in address = { AF_INET, htons(7000 + below(2)) };

	inet_pton(AF_INET, text ?: texts[below(4)], &address.sin_addr);
	memcpy(to, &address, sizeof(address));
	return sizeof(address);
}

static void fill_addresses(union command *c, uint32_t id)
{
	uint64_t answer = (uintptr_t)&response;

	switch (c->header.cmd) {
	case UCMA_CMD_BIND_IP:
		c->bind_ip.id = id;
		put_address(&c->bind_ip.addr, NULL);
		break;
	case UCMA_CMD_BIND:
		c->bind.addr_size = put_address(&c->bind.addr, NULL);
		c->bind.reserved = 0;
		break;
	case UCMA_CMD_RESOLVE_IP:
		c->resolve_ip = (struct ucma_abi_resolve_ip){ c->header.cmd, .id = id };
		put_address(&c->resolve_ip.dst_addr, below(8) ? NULL : "127.1.0.99");
		break;
	case UCMA_CMD_RESOLVE_ADDR:
		c->resolve.dst_size = put_address(&c->resolve.dst_addr, NULL);
		break;
	case UCMA_CMD_JOIN_IP_MCAST:
		c->join_ip = (struct ucma_abi_join_ip_mcast){ c->header.cmd, .response = answer,
							      .id = id };
		put_address(&c->join_ip.addr, "239.1.2.3");
		break;
	case UCMA_CMD_JOIN_MCAST:
		c->join =
			(struct ucma_abi_join_mcast){ c->header.cmd, .response = answer, .id = id };
		c->join.addr_size = put_address(&c->join.addr, "239.1.2.3");
		break;
	}
}

static void fill(union command *c, uint32_t cmd, const struct slot *slot)
{
	struct ucma_abi_conn_param param = { .qp_num = below(1000), .valid = below(4) > 0 };
	uint64_t answer = (uintptr_t)&response;

	memset(c, 0, sizeof(*c));
	switch (cmd) {
	case UCMA_CMD_CREATE_ID:
		c->create = (struct ucma_abi_create_id){
			.uid = 1, .response = answer, .ps = below(3) ? RDMA_PS_TCP : RDMA_PS_UDP
		};
		break;
	case UCMA_CMD_CONNECT:
		c->connect = (struct ucma_abi_connect){ .conn_param = param, .id = slot->id };
		break;
	case UCMA_CMD_ACCEPT:
		c->accept =
			(struct ucma_abi_accept){ .uid = 1, .conn_param = param, .id = slot->id };
		break;
	case UCMA_CMD_SET_OPTION:
		c->option = (struct ucma_abi_set_option){ .optval = answer,
							  .id = slot->id,
							  .optname = below(5),
							  .optlen = below(2) ? 1 : 4 };
		break;
	case UCMA_CMD_MIGRATE_ID:
		c->query = (struct ucma_abi_query){ .response = answer,
						    .id = slot->id,
						    .option = files[slot->file] };
		break;
	case UCMA_CMD_DESTROY_ID:
	case UCMA_CMD_QUERY_ROUTE:
	case UCMA_CMD_INIT_QP_ATTR:
	case UCMA_CMD_GET_EVENT:
	case UCMA_CMD_QUERY:
	case UCMA_CMD_LEAVE_MCAST:
		c->query = (struct ucma_abi_query){ .response = answer,
						    .id = slot->id,
						    .option = below(4) };
		c->query.id += cmd == UCMA_CMD_LEAVE_MCAST ? below(8) : 0; /* handles count up */
		break;
	default:
		c->listen = (struct ucma_abi_listen){ .id = slot->id, .backlog = below(5) };
	}
	c->header.cmd = cmd;
	fill_addresses(c, slot->id);
	c->header.out = sizeof(response);
}

static int send_command(int file, uint32_t cmd, const struct slot *slot)
{
	size_t length = below(50) ? sizeof(union command) : below(sizeof(union command));
	union command command;

	fill(&command, cmd, slot);
	/* Not in the first 24 bytes, which hold the pointers that the answer is written through. */
	if (!below(20))
		((unsigned char *)&command)[24 + below(sizeof(command) - 24)] = below(256);
	if (write(files[file], &command, length) >= 0)
		return 0;
	if (errno == ENODEV && cmd == UCMA_CMD_GET_EVENT)
		errx(1, "the daemon has gone");
	return -1;
}

static void replace(struct slot *slot, uint32_t id, int file)
{
	send_command(slot->file, UCMA_CMD_DESTROY_ID, slot);
	*slot = (struct slot){ id, file };
}

static void step(void)
{
	static const uint32_t useful[] = { UCMA_CMD_GET_EVENT,	  UCMA_CMD_GET_EVENT,
					   UCMA_CMD_RESOLVE_ADDR, UCMA_CMD_RESOLVE_ROUTE,
					   UCMA_CMD_CONNECT,	  UCMA_CMD_ACCEPT };
	uint32_t cmd = below(2) ? below(COMMANDS) : useful[below(6)];
	struct slot *slot = &slots[below(SLOTS)];
	int file = cmd == UCMA_CMD_MIGRATE_ID || cmd == UCMA_CMD_CREATE_ID ? (int)below(FILES)
									   : slot->file;

	if (send_command(file, cmd, slot))
		return;
	if (cmd == UCMA_CMD_CREATE_ID)
		replace(slot, response.id, file);
	if (cmd == UCMA_CMD_MIGRATE_ID)
		slot->file = file;
	if (cmd != UCMA_CMD_GET_EVENT)
		return;
	events[response.event.event]++;
	if (response.event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
		replace(slot, response.event.id, file);
}

/* Random commands seldom make a listener, so a few are there from the start. */
static void start_listeners(void)
{
	for (int i = 0; i < 20; i++) {
		send_command(0, UCMA_CMD_CREATE_ID, slots);

		struct slot slot = { response.id, 0 };

		if (send_command(0, UCMA_CMD_BIND, &slot) ||
		    send_command(0, UCMA_CMD_LISTEN, &slot))
			send_command(0, UCMA_CMD_DESTROY_ID, &slot);
	}
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: cm_random SEED COUNT");
	srandom(strtoul(argv[1], NULL, 10));
	for (int i = 0; i < FILES; i++)
		if ((files[i] = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK)) < 0)
			err(1, "/dev/infiniband/rdma_cm");
	start_listeners();
	for (long count = strtol(argv[2], NULL, 10); count > 0; count--)
		step();
	for (size_t type = 0; type < sizeof(events) / sizeof(*events); type++)
		printf("%s %u\n", rdma_event_str(type), events[type]);
	return 0;
}
