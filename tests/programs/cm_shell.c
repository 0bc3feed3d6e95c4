/*
 * librdmacm, one call for each line of input, so that a test can play both ends of a connection.
 * A line is a command and name=value arguments; the answer is one line of JSON.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <infiniband/ib.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	MAX_IDS = 64,
	MAX_WORDS = 16,
	BUFFER_SIZE = 256,
	GRH_SIZE = 40,
};

struct slot {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	char buffers[2][BUFFER_SIZE]; /* to send and to receive */
	struct rdma_ud_param peer;
};

static struct slot slots[MAX_IDS];
static int slot_count;
static struct rdma_event_channel *channels[2];
static char *words[MAX_WORDS + 1];

static const char *text(const char *name, const char *otherwise)
{
	size_t length = strlen(name);

	for (char **word = words + 1; *word; word++)
		if (!strncmp(*word, name, length) && (*word)[length] == '=')
			return *word + length + 1;
	return otherwise;
}

static long number(const char *name, long otherwise)
{
	return text(name, NULL) ? strtol(text(name, NULL), NULL, 0) : otherwise;
}

/* IPv4, IPv6, or a GID after "ib:". */
static struct sockaddr *address(struct sockaddr_storage *storage, const char *name, uint16_t port)
{
	struct sockaddr_in *in = (struct sockaddr_in *)storage;
	struct sockaddr_in6 *in6 = (struct sockaddr_in6 *)storage;
	struct sockaddr_ib *ib = (struct sockaddr_ib *)storage;

	if (!name)
		return NULL;
	memset(storage, 0, sizeof(*storage));
	if (!strncmp(name, "ib:", 3) && inet_pton(AF_INET6, name + 3, &ib->sib_addr)) {
		ib->sib_family = AF_IB;
		ib->sib_pkey = 0xffff;
		ib->sib_sid = htobe64(number("service_space", RDMA_PS_TCP) << 16 | port);
		ib->sib_sid_mask = UINT64_MAX;
	} else if (inet_pton(AF_INET, name, &in->sin_addr)) {
		in->sin_family = AF_INET;
		in->sin_port = htons(port);
	} else if (inet_pton(AF_INET6, name, &in6->sin6_addr)) {
		in6->sin6_family = AF_INET6;
		in6->sin6_port = htons(port);
	} else {
		errx(2, "bad address %s", name);
	}
	return (struct sockaddr *)storage;
}

static void print_address(const char *name, const struct sockaddr *any)
{
	char buffer[INET6_ADDRSTRLEN] = "";

	if (any->sa_family == AF_INET)
		inet_ntop(AF_INET, &((struct sockaddr_in *)any)->sin_addr, buffer, sizeof(buffer));
	else if (any->sa_family == AF_INET6)
		inet_ntop(AF_INET6, &((struct sockaddr_in6 *)any)->sin6_addr, buffer,
			  sizeof(buffer));
	else if (any->sa_family == AF_IB)
		inet_ntop(AF_INET6, &((struct sockaddr_ib *)any)->sib_addr, buffer, sizeof(buffer));
	printf("\"%s\": \"%s\", ", name, buffer);
}

static void print_data(const void *data, size_t length)
{
	printf("\"data\": \"");
	for (size_t i = 0; i < length; i++)
		printf("%02x", ((const unsigned char *)data)[i]);
	printf("\", ");
}

static struct slot *new_slot(void)
{
	if (slot_count == MAX_IDS)
		errx(2, "too many ids");
	return &slots[slot_count++];
}

static int do_create(struct slot *slot)
{
	slot = new_slot();
	printf("\"id\": %td, ", slot - slots);
	return rdma_create_id(channels[0], &slot->id, slot, number("space", RDMA_PS_TCP));
}

static int do_destroy(struct slot *slot)
{
	return rdma_destroy_id(slot->id);
}

static int do_bind(struct slot *slot)
{
	struct sockaddr_storage local;

	return rdma_bind_addr(slot->id,
			      address(&local, text("address", "0.0.0.0"), number("port", 0)));
}

static int do_listen(struct slot *slot)
{
	return rdma_listen(slot->id, number("backlog", 0));
}

static int do_resolve(struct slot *slot)
{
	struct sockaddr_storage local, remote;

	return rdma_resolve_addr(slot->id, address(&local, text("source", NULL), 0),
				 address(&remote, text("address", NULL), number("port", 0)),
				 number("timeout", 20000));
}

static int do_route(struct slot *slot)
{
	return rdma_resolve_route(slot->id, number("timeout", 20000));
}

/* Gives the id the route of another, as a program with a path cache does. */
static int do_copy_route(struct slot *slot)
{
	const struct ibv_sa_path_rec *known = slots[number("other", 0)].id->route.path_rec;
	struct ibv_path_data data = {
		.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		.path = { .dgid = known->dgid,
			  .sgid = known->sgid,
			  .dlid = known->dlid,
			  .slid = known->slid,
			  .flowlabel_hoplimit = htobe32(known->hop_limit),
			  .pkey = known->pkey,
			  .mtu = number("mtu", known->mtu),
			  .packetlifetime = known->packet_life_time },
	};
	struct ibv_path_data paths[] = { data, data };

	paths[1].flags = IBV_PATH_FLAG_ALTERNATE | IBV_PATH_FLAG_BIDIRECTIONAL;
	return rdma_set_option(slot->id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, paths,
			       (1 + number("alternate", 0)) * sizeof(data));
}

static int do_option(struct slot *slot)
{
	int name = number("name", 0), wide = number("value", 1);
	uint8_t narrow = wide;

	if (name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT)
		return rdma_set_option(slot->id, RDMA_OPTION_ID, name, &narrow, sizeof(narrow));
	return rdma_set_option(slot->id, RDMA_OPTION_ID, name, &wide, sizeof(wide));
}

static int do_qp(struct slot *slot)
{
	struct ibv_qp_init_attr attr = { .cap = { 8, 8, 1, 1 },
					 .qp_type = slot->id->qp_type,
					 .sq_sig_all = 1 };

	if (rdma_create_qp(slot->id, NULL, &attr))
		return -1;
	printf("\"qpn\": %u, ", slot->id->qp->qp_num);
	slot->mr = rdma_reg_msgs(slot->id, slot->buffers, sizeof(slot->buffers));
	return slot->mr ? 0 : -1;
}

static int do_break_qp(struct slot *slot)
{
	errno = ibv_modify_qp(slot->id->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			      IBV_QP_STATE);
	return errno;
}

static struct rdma_conn_param offer(void)
{
	return (struct rdma_conn_param){ .private_data = text("data", ""),
					 .private_data_len = strlen(text("data", "")),
					 .responder_resources = number("responder_resources", 1),
					 .initiator_depth = number("initiator_depth", 1),
					 .retry_count = number("retry_count", 7),
					 .rnr_retry_count = number("rnr_retry_count", 7),
					 .qp_num = number("qpn", 0) };
}

static int do_connect(struct slot *slot)
{
	struct rdma_conn_param param = offer();

	return rdma_connect(slot->id, &param);
}

static int do_accept(struct slot *slot)
{
	struct rdma_conn_param param = offer();

	return rdma_accept(slot->id, &param);
}

static int do_reject(struct slot *slot)
{
	return (number("ece", 0) ? rdma_reject_ece : rdma_reject)(slot->id, text("data", ""),
								  strlen(text("data", "")));
}

static int do_establish(struct slot *slot)
{
	return rdma_establish(slot->id);
}

static int do_notify(struct slot *slot)
{
	return rdma_notify(slot->id, number("event", IBV_EVENT_COMM_EST));
}

/* Gives the QP the alternate path that the CM has been offered. */
static int do_rearm(struct slot *slot)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };
	int mask;

	if (rdma_init_qp_attr(slot->id, &attr, &mask))
		return -1;
	errno = ibv_modify_qp(slot->id->qp, &attr, mask);
	return errno;
}

static int do_disconnect(struct slot *slot)
{
	return rdma_disconnect(slot->id);
}

static int do_migrate(struct slot *slot)
{
	return rdma_migrate_id(slot->id, channels[number("channel", 1)]);
}

static int do_join(struct slot *slot)
{
	struct sockaddr_storage group;

	return rdma_join_multicast(slot->id, address(&group, text("address", NULL), 0), NULL);
}

static int do_leave(struct slot *slot)
{
	struct sockaddr_storage group;

	return rdma_leave_multicast(slot->id, address(&group, text("address", NULL), 0));
}

static int wait_readable(int fd)
{
	if (poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, number("timeout", 30000)) == 1)
		return 0;
	errno = EAGAIN;
	return -1;
}

static int do_event(struct slot *slot)
{
	struct rdma_event_channel *channel = channels[number("channel", 0)];
	struct rdma_cm_event *event;

	if (wait_readable(channel->fd) || rdma_get_cm_event(channel, &event))
		return -1;
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		event->id->context = slot = new_slot();
		slot->id = event->id;
	}
	slot = event->id->context;
	printf("\"event\": \"%s\", \"status\": %d, \"id\": %td, ",
	       rdma_event_str(event->event) + strlen("RDMA_CM_EVENT_"), event->status,
	       slot - slots);
	print_data(event->param.conn.private_data, event->param.conn.private_data_len);
	if (slot->id->qp_type == IBV_QPT_UD)
		slot->peer = event->param.ud;
	else
		printf("\"responder_resources\": %u, \"initiator_depth\": %u, \"qpn\": %u, ",
		       event->param.conn.responder_resources, event->param.conn.initiator_depth,
		       event->param.conn.qp_num);
	return rdma_ack_cm_event(event);
}

static int do_query(struct slot *slot)
{
	struct rdma_cm_id *id = slot->id;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	print_address("local", rdma_get_local_addr(id));
	print_address("remote", rdma_get_peer_addr(id));
	printf("\"local_port\": %u, \"remote_port\": %u, \"device\": \"%s\", ",
	       ntohs(rdma_get_src_port(id)), ntohs(rdma_get_dst_port(id)),
	       id->verbs ? ibv_get_device_name(id->verbs->device) : "");
	if (!id->qp)
		return 0;
	errno = ibv_query_qp(id->qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT, &init);
	if (errno)
		return -1;
	printf("\"state\": %d, \"timeout\": %u, \"retry_cnt\": %u, \"rnr_retry\": %u, \"mtu\": %d, \"traffic_class\": %u, ",
	       attr.qp_state, attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.path_mtu,
	       attr.ah_attr.grh.traffic_class);
	printf("\"sl\": %u, \"qpn\": %u, \"port\": %u, \"paths\": %d, ", attr.ah_attr.sl,
	       id->qp->qp_num, attr.port_num, id->route.num_paths);
	printf("\"migration\": %d, \"alt_port\": %u, \"alt_dlid\": %u, \"psn\": %u, ",
	       attr.path_mig_state, attr.alt_port_num, attr.alt_ah_attr.dlid, attr.rq_psn);
	return 0;
}

static int do_devices(struct slot *slot)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);
	int usable = 0;

	if (!contexts)
		return -1;
	for (int i = 0; contexts[i]; i++) {
		struct ibv_pd *pd = ibv_alloc_pd(contexts[i]);

		usable += pd && !ibv_dealloc_pd(pd);
	}
	printf("\"usable\": %d, ", usable);
	rdma_free_devices(contexts);
	return 0;
}

static int do_post_receive(struct slot *slot)
{
	return rdma_post_recv(slot->id, NULL, slot->buffers[1], BUFFER_SIZE, slot->mr);
}

static int do_post_send(struct slot *slot)
{
	size_t length = snprintf(slot->buffers[0], BUFFER_SIZE, "%s", text("data", ""));

	if (slot->id->qp_type != IBV_QPT_UD)
		return rdma_post_send(slot->id, NULL, slot->buffers[0], length, slot->mr, 0);

	struct ibv_ah *ah = ibv_create_ah(slot->id->pd, &slot->peer.ah_attr);

	return ah ? rdma_post_ud_send(slot->id, NULL, slot->buffers[0], length, slot->mr, 0, ah,
				      slot->peer.qp_num)
		  : -1;
}

static int wait_completion(struct ibv_cq *cq, struct ibv_wc *wc)
{
	void *context;

	while (!ibv_req_notify_cq(cq, 0) && !ibv_poll_cq(cq, 1, wc)) {
		if (wait_readable(cq->channel->fd) || ibv_get_cq_event(cq->channel, &cq, &context))
			return -1;
		ibv_ack_cq_events(cq, 1);
	}
	printf("\"status\": %d, ", wc->status);
	return 0;
}

static int do_sent(struct slot *slot)
{
	return wait_completion(slot->id->send_cq, &(struct ibv_wc){ 0 });
}

static int do_received(struct slot *slot)
{
	size_t skip = slot->id->qp_type == IBV_QPT_UD ? GRH_SIZE : 0;
	struct ibv_wc wc = { 0 };

	if (wait_completion(slot->id->recv_cq, &wc))
		return -1;
	print_data(slot->buffers[1] + skip, wc.status ? 0 : wc.byte_len - skip);
	return 0;
}

#define COMMAND(name)                                                                              \
	{                                                                                          \
#name, do_##name                                                                   \
	}

static const struct command {
	const char *name;
	int (*run)(struct slot *slot);
} commands[] = {
	COMMAND(create),   COMMAND(destroy),	  COMMAND(bind),       COMMAND(listen),
	COMMAND(resolve),  COMMAND(route),	  COMMAND(copy_route), COMMAND(option),
	COMMAND(qp),	   COMMAND(break_qp),	  COMMAND(connect),    COMMAND(accept),
	COMMAND(reject),   COMMAND(establish),	  COMMAND(notify),     COMMAND(disconnect),
	COMMAND(migrate),  COMMAND(join),	  COMMAND(leave),      COMMAND(event),
	COMMAND(query),	   COMMAND(post_receive), COMMAND(post_send),  COMMAND(sent),
	COMMAND(received), COMMAND(devices),	  COMMAND(rearm),      { NULL },
};

int main(void)
{
	char line[1024];

	for (int i = 0; i < 2; i++)
		if (!(channels[i] = rdma_create_event_channel()))
			err(1, "rdma_create_event_channel");
	while (fgets(line, sizeof(line), stdin)) {
		const struct command *command = commands;

		for (int i = 0; i < MAX_WORDS; i++)
			words[i] = strtok(i ? NULL : line, " \n");
		while (command->name && (!words[0] || strcmp(command->name, words[0])))
			command++;
		if (!command->name)
			errx(2, "unknown command");
		printf("{");
		printf("\"errno\": %d}\n", command->run(&slots[number("id", 0)]) ? errno : 0);
		fflush(stdout);
	}
	return 0;
}
