#include "daemon/netlink/query.h"

/* Attributes that are newer than the headers are passed over, as an older kernel would. */
static int note_attribute(const struct nlattr *attribute, void *context)
{
	struct query *query = context;
	unsigned int type = mnl_attr_get_type(attribute);

	if (type < G_N_ELEMENTS(query->attributes))
		query->attributes[type] = attribute;
	return MNL_CB_OK;
}

bool query_number(const struct query *query, enum rdma_nldev_attr type, uint32_t *number)
{
	const struct nlattr *attribute = query->attributes[type];

	if (!attribute || mnl_attr_validate(attribute, MNL_TYPE_U32))
		return false;
	*number = mnl_attr_get_u32(attribute);
	return true;
}

static struct device *device_with_index(const struct host *host, uint32_t index)
{
	HOST_DEVICES_FOREACH(host, device)
		if (!device->removed && (uint32_t)device_index(device) == index)
			return device;
	return NULL;
}

int query_parse(struct query *query)
{
	uint32_t number;

	mnl_attr_parse(query->request, 0, note_attribute, query);
	if (query_number(query, RDMA_NLDEV_ATTR_DEV_INDEX, &number))
		query->device = device_with_index(query->host, number);
	if (query->device && query_number(query, RDMA_NLDEV_ATTR_PORT_INDEX, &number))
		query->port = device_port(query->device, number);
	if (query->attributes[RDMA_NLDEV_ATTR_DEV_INDEX] && !query->device)
		return -EINVAL;
	return query->attributes[RDMA_NLDEV_ATTR_PORT_INDEX] && !query->port ? -EINVAL : 0;
}

int query_each_device(struct query *query,
		      void (*send)(struct query *query, const struct device *device))
{
	if (!query->dump && !query->device)
		return -EINVAL;
	HOST_DEVICES_FOREACH(query->host, device)
		if (query->dump ? !device->removed : device == query->device)
			send(query, device);
	return 0;
}

static struct nlmsghdr *begin(struct query *query, uint16_t type, uint16_t flags)
{
	/* libmnl leaves the padding of attributes as it finds it. */
	memset(query->room, 0, sizeof(query->room));

	struct nlmsghdr *answer = mnl_nlmsg_put_header(query->room);

	answer->nlmsg_type = type;
	answer->nlmsg_flags = flags;
	answer->nlmsg_seq = query->request->nlmsg_seq;
	answer->nlmsg_pid = query->port_id;
	return answer;
}

struct nlmsghdr *query_begin(struct query *query, const struct device *device)
{
	struct nlmsghdr *answer =
		begin(query, query->request->nlmsg_type, query->dump ? NLM_F_MULTI : 0);

	if (device) {
		mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_DEV_INDEX, device_index(device));
		mnl_attr_put_strz(answer, RDMA_NLDEV_ATTR_DEV_NAME, device->name);
	}
	return answer;
}

/* Linux does not flag these as nested, and a program may compare their type with no mask. */
void query_end_nest(struct query *query, struct nlattr *nest)
{
	mnl_attr_nest_end(&query->answer, nest);
	nest->nla_type &= ~NLA_F_NESTED;
}

void query_send(struct query *query)
{
	g_queue_push_tail(query->answers, g_bytes_new(query->room, query->answer.nlmsg_len));
}

void query_end_dump(struct query *query)
{
	mnl_nlmsg_put_extra_header(begin(query, NLMSG_DONE, NLM_F_MULTI), sizeof(int));
	query_send(query);
}

void query_acknowledge(struct query *query, int err)
{
	struct nlmsgerr *body =
		mnl_nlmsg_put_extra_header(begin(query, NLMSG_ERROR, NLM_F_CAPPED), sizeof(*body));

	*body = (struct nlmsgerr){ err, *query->request };
	query_send(query);
}
