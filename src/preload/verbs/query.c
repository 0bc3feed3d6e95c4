#include "preload/verbs/query.h"

#include <assert.h>
#include <endian.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#undef ibv_query_port

enum {
	CLOCK_KHZ = 1000 * 1000,
};

static struct ibv_device_attr_ex attributes_of(const struct profile *profile)
{
	const struct profile_limits *limits = &profile->limits;
	const struct profile_features *features = &profile->features;
	struct ibv_device_attr_ex attr = {
		.orig_attr = {
			.max_mr_size = limits->mr_size,
			.page_size_cap = ~UINT64_C(0xfff),
			.hw_ver = profile->identity.hardware_version,
			.max_qp = (int)limits->qp,
			.max_qp_wr = (int)limits->qp_wr,
			.max_sge = (int)limits->sge,
			.max_sge_rd = (int)limits->read_sge,
			.max_cq = (int)limits->cq,
			.max_cqe = (int)limits->cqe,
			.max_mr = (int)limits->mr,
			.max_pd = (int)limits->pd,
			.max_qp_rd_atom = (int)limits->responder_rd_atomic,
			.max_res_rd_atom = (int)(limits->responder_rd_atomic * limits->qp),
			.max_qp_init_rd_atom = (int)limits->initiator_rd_atomic,
			.atomic_cap = features->atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
			.max_mw = (int)limits->mw,
			.max_mcast_grp = (int)limits->mcast_groups,
			.max_mcast_qp_attach = (int)limits->mcast_qps,
			.max_total_mcast_qp_attach = (int)(limits->mcast_groups * limits->mcast_qps),
			.max_ah = (int)limits->ah,
			.max_srq = (int)limits->srq,
			.max_srq_wr = (int)limits->srq_wr,
			.max_srq_sge = (int)limits->srq_sge,
			.max_pkeys = PORT_PKEYS,
			.local_ca_ack_delay = LOCAL_CA_ACK_DELAY,
		},
		.odp_caps = features->odp,
		.xrc_odp_caps = features->xrc_odp,
		.completion_timestamp_mask = features->timestamps ? UINT64_MAX : 0,
		.hca_core_clock = features->timestamps ? CLOCK_KHZ : 0,
		.max_dm_size = limits->device_memory,
	};

	static_assert(sizeof(attr.orig_attr.fw_ver) == PROFILE_TEXT_SIZE, "it is copied whole");
	memcpy(attr.orig_attr.fw_ver, profile->identity.firmware, PROFILE_TEXT_SIZE);
	return attr;
}

/* The caller's struct may be from an older or a newer header than ours. */
static void copy_sized(void *to, size_t to_size, const void *from, size_t from_size)
{
	memset(to, 0, to_size);
	memcpy(to, from, MIN(to_size, from_size));
}

static bool recall(struct process *process, const struct answer *answer, uint64_t epoch,
		   struct verbs_reply *reply)
{
	bool locked = lock_if_threaded(&process->answers_lock);
	bool known = answer->epoch == epoch;

	if (known)
		*reply = answer->reply;
	unlock_if(locked, &process->answers_lock);
	return known;
}

static void remember(struct process *process, struct answer *answer, uint64_t epoch,
		     const struct verbs_reply *reply)
{
	pthread_mutex_lock(&process->answers_lock);
	*answer = (struct answer){ epoch, *reply };
	pthread_mutex_unlock(&process->answers_lock);
}

/* Asks the daemon once in an epoch. Errors are not remembered, so it explains each of them. */
static int query(struct ibv_context *ibv, enum verbs_op op, unsigned int port, uintptr_t site,
		 struct verbs_reply *reply)
{
	struct context *context = context_of(ibv);
	struct process *process = context_ready(context);
	bool has_place = op == VERBS_QUERY_DEVICE || (port >= 1 && port <= HOST_MAX_PORTS);
	uint64_t epoch = process && has_place ? process_epoch(process) : 0;
	struct call call;
	int error;

	if (!process)
		return errno;
	if (epoch && recall(process, &context->answers[port], epoch, reply))
		return 0;
	call_init(&call, op, context->object.id, site);
	call.request.port = port;
	error = call_daemon(process, &call);
	*reply = call.reply;
	if (epoch && !error)
		remember(process, &context->answers[port], epoch, reply);
	return verb_result(error);
}

static int query_device_ex(struct ibv_context *ibv, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *out, size_t size)
{
	struct ibv_device_attr_ex attr;
	const struct device_listing *device = listing_of(ibv->device);
	struct verbs_reply reply;
	int error;

	if (input && input->comp_mask)
		return verb_result(EINVAL);
	error = query(ibv, VERBS_QUERY_DEVICE, 0, CALL_SITE, &reply);
	if (error)
		return error;
	attr = attributes_of(process_profile(context_of(ibv)->object.process));
	attr.orig_attr.node_guid = htobe64(device->guid);
	attr.orig_attr.sys_image_guid = htobe64(reply.device.system_guid);
	attr.orig_attr.vendor_id = reply.device.vendor_id;
	attr.orig_attr.vendor_part_id = reply.device.device_id;
	attr.device_cap_flags_ex = attr.orig_attr.device_cap_flags = reply.device.capabilities;
	attr.orig_attr.phys_port_cnt = device->port_count;
#ifndef VERBS_LACK_PORT_COUNT_EX
	attr.phys_port_cnt_ex = device->port_count;
#endif
	copy_sized(out, size, &attr, sizeof(attr));
	return 0;
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	return query_device_ex(context, NULL, (struct ibv_device_attr_ex *)attr, sizeof(*attr));
}

EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	/*
	 * Only a WRITE's last bytes are sure to land last; the kernel copies the rest as it likes.
	 */
	return 0;
}

int port_fetch(struct ibv_context *context, unsigned int port, struct verbs_reply *reply)
{
	return query(context, VERBS_QUERY_PORT, port, 0, reply);
}

/* In units of 100 Mb/s. */
EXPORT int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	struct verbs_reply reply;
	int error = port_fetch(context, port, &reply);

	if (!error)
		*speed = reply.port.mbps / 100;
	return verb_result(error);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
		      size_t size)
{
	struct verbs_reply reply;
	int error = port_fetch(context, port, &reply);

	if (!error)
		copy_sized(attr, size, &reply.port.attr, sizeof(reply.port.attr));
	return error;
}

/* This entry point's struct ends with `flags`. */
EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port,
			  struct _compat_ibv_port_attr *attr)
{
	return query_port(context, port, (struct ibv_port_attr *)attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

static uint32_t interface_index(struct ibv_context *context, uint32_t port, const char *name)
{
	_Atomic uint32_t *known = &context_of(context)->interfaces[port - 1];

	if (!*known)
		*known = if_nametoindex(name);
	return *known;
}

static struct ibv_gid_entry gid_entry(struct ibv_context *context, const struct verbs_reply *reply,
				      uint32_t port, uint32_t index)
{
	struct ibv_gid_entry entry = { .gid_index = index, .port_num = port };

	memcpy(&entry.gid, &reply->port.gids[index], sizeof(entry.gid));
	if (reply->port.attr.link_layer == IBV_LINK_LAYER_ETHERNET) {
		entry.gid_type = reply->port.v1_gids >> index & 1 ? IBV_GID_TYPE_ROCE_V1
								  : IBV_GID_TYPE_ROCE_V2;
		entry.ndev_ifindex = interface_index(context, port, reply->port.interface);
	}
	return entry;
}

/* An empty entry is all zero. */
static int query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
		     struct ibv_gid_entry *entry, uintptr_t site)
{
	struct verbs_reply reply;
	int error = port_fetch(context, port, &reply);

	*entry = (struct ibv_gid_entry){ 0 };
	if (error)
		return verb_result(error);
	if (index >= (uint32_t)reply.port.attr.gid_tbl_len)
		return refuse(context_of(context)->object.process, "ibv_query_gid", site, EINVAL,
			      "the GID index is %d; the table of port %u has %d entries",
			      (int)index, port, reply.port.attr.gid_tbl_len);
	if (!gid_is_zero(&reply.port.gids[index]))
		*entry = gid_entry(context, &reply, port, index);
	return 0;
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
			     struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	struct ibv_gid_entry found;
	int error = flags || size < sizeof(*entry)
			    ? EINVAL
			    : query_gid(context, port, index, &found, CALL_SITE);

	if (error)
		return verb_result(error);
	if (!found.port_num)
		return refuse_at_limit(
			context_of(context)->object.process, "ibv_query_gid_ex", CALL_SITE, ENODATA,
			"entry %u of the GID table of port %u is empty", index, port);
	copy_sized(entry, size, &found, sizeof(found));
	return 0;
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				    size_t room, uint32_t flags, size_t size)
{
	struct process *process = context_ready(context_of(context));
	struct verbs_reply reply;
	size_t count = 0;

	if (!process)
		return -errno;
	if (flags || size < sizeof(*entries))
		return -verb_result(EINVAL);
	for (uint32_t port = 1; port <= listing_of(context->device)->port_count; port++) {
		int error = port_fetch(context, port, &reply);

		if (error)
			return -error;
		for (int i = 0; i < reply.port.attr.gid_tbl_len; i++) {
			struct ibv_gid_entry entry = gid_entry(context, &reply, port, i);

			if (gid_is_zero(&reply.port.gids[i]))
				continue;
			if (count == room)
				return -verb_result(EINVAL);
			copy_sized((uint8_t *)entries + size * count++, size, &entry,
				   sizeof(entry));
		}
	}
	return (ssize_t)count;
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	if (query_gid(context, port, index, &entry, CALL_SITE))
		return -1;
	*gid = entry.gid;
	return 0;
}

/* Private to rdma-core, whose tools call it. The type is 1 for RoCEv2, else 0. */
EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index,
			      unsigned int *type)
{
	struct ibv_gid_entry entry;

	if (query_gid(context, port, index, &entry, CALL_SITE))
		return -1;
	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return 0;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	struct verbs_reply reply;

	if (port_fetch(context, port, &reply))
		return -1;
	if (index < 0 || index >= reply.port.attr.pkey_tbl_len) {
		refuse_at_limit(context_of(context)->object.process, "ibv_query_pkey", CALL_SITE,
				EINVAL, "the index is %d; the table has %u entries", index,
				reply.port.attr.pkey_tbl_len);
		return -1;
	}
	*pkey = htobe16(reply.port.pkeys[index]);
	return 0;
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	struct verbs_reply reply;

	if (port_fetch(context, port, &reply))
		return -1;
	for (int i = 0; i < reply.port.attr.pkey_tbl_len; i++)
		if (reply.port.pkeys[i] == be16toh(pkey))
			return i;
	errno = ENOENT;
	return -1;
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		return verb_result(EINVAL);
	/* Adapters give their whole count of cycles as nanoseconds. */
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)adapter_clock() };
	return 0;
}

void set_query_ops(struct verbs_context *verbs)
{
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = ibv_query_port;
	verbs->query_device_ex = query_device_ex;
	verbs->query_port = query_port;
	verbs->query_rt_values = query_rt_values;
}
