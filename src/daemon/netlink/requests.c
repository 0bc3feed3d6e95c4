#include "daemon/netlink/requests.h"

#include "daemon/netlink/devices.h"
#include "daemon/netlink/resources.h"

static int dispatch(struct query *query, unsigned int command)
{
	switch (command) {
	case RDMA_NLDEV_CMD_GET:
		return answer_devices(query);
	case RDMA_NLDEV_CMD_PORT_GET:
		return answer_ports(query);
	case RDMA_NLDEV_CMD_SYS_GET:
		return answer_system(query);
	case RDMA_NLDEV_CMD_GET_CHARDEV:
		return answer_device_file(query);
	case RDMA_NLDEV_CMD_STAT_GET:
		return answer_counters(query);
	case RDMA_NLDEV_CMD_RES_GET:
		return answer_resource_counts(query);
	case RDMA_NLDEV_CMD_SET:
	case RDMA_NLDEV_CMD_NEWLINK:
	case RDMA_NLDEV_CMD_DELLINK:
	case RDMA_NLDEV_CMD_SYS_SET:
	case RDMA_NLDEV_CMD_STAT_SET:
	case RDMA_NLDEV_CMD_STAT_DEL:
		return -EPERM;
	default:
		return answer_resources(query, command);
	}
}

static void serve(struct query *query)
{
	const struct nlmsghdr *request = query->request;
	bool asks = request->nlmsg_flags & NLM_F_REQUEST && request->nlmsg_type >= NLMSG_MIN_TYPE;
	int err = 0;

	query->dump = asks && request->nlmsg_flags & NLM_F_DUMP;
	if (asks && RDMA_NL_GET_CLIENT(request->nlmsg_type) != RDMA_NL_NLDEV)
		err = -EINVAL;
	else if (asks)
		err = query_parse(query) ?: dispatch(query, RDMA_NL_GET_OP(request->nlmsg_type));
	if (query->dump && !err)
		query_end_dump(query);
	else if (err || request->nlmsg_flags & NLM_F_ACK)
		query_acknowledge(query, err);
}

/* As in Linux, a socket has one dump at a time. That also bounds what a datagram can ask for. */
void netlink_answer(struct host *host, uint32_t port_id, const void *datagram, size_t size,
		    GQueue *answers)
{
	int left = (int)size;
	bool dumping = false;

	/* mnl_nlmsg_ok() alone takes a length with its top bit set for a small one. */
	for (const struct nlmsghdr *request = datagram;
	     mnl_nlmsg_ok(request, left) && request->nlmsg_len <= size;
	     request = mnl_nlmsg_next(request, &left)) {
		struct query query = { host, request, .port_id = port_id, .answers = answers };

		if (dumping && request->nlmsg_flags & NLM_F_DUMP)
			query_acknowledge(&query, -EBUSY);
		else
			serve(&query);
		dumping |= query.dump;
	}
}
