#include "daemon/netlink/resources.h"

#include "daemon/adapter/objects/allowance.h"
#include "daemon/adapter/objects/cq.h"
#include "daemon/adapter/objects/lease.h"
#include "daemon/adapter/objects/qp.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/ucma/state.h"

/* What every kind of resource has. */
struct resource {
	void *item;
	uint32_t number;
	unsigned int port; /* 0 if it is on none */
	pid_t pid;
};

struct resource_kind {
	const char *name;
	unsigned int command;
	enum rdma_nldev_attr table, entry, number;
	void (*describe)(struct nlmsghdr *answer, void *item);
	/* For those that are no plain verbs objects of the kind that follows. */
	void (*list)(const struct device *device, GArray *resources);
	enum object_kind objects;
};

/* A parent domain is the library's own, and to the kernel it is the PD that it was made from. */
static const struct object *real_pd(const struct object *pd)
{
	return pd->holds[0] ? real_pd(pd->holds[0]) : pd;
}

static void put_pd_number(struct nlmsghdr *answer, const struct pd *pd)
{
	if (pd)
		mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_RES_PDN, real_pd(&pd->object)->serial);
}

/* For a PD, and part of what a CQ has. */
static void describe_shared(struct nlmsghdr *answer, void *item)
{
	const struct object *object = item;

	if (object->kind == OBJECT_PD)
		allowances_withdraw(object->owner);
	mnl_attr_put_u64(answer, RDMA_NLDEV_ATTR_RES_USECNT, object->users);
	mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_RES_CTXN, object->context->object.serial);
}

static void describe_cq(struct nlmsghdr *answer, void *item)
{
	const struct cq *cq = item;

	mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_RES_CQE, cq->ring.capacity);
	describe_shared(answer, item);
}

/* Linux keeps the keys from all but an administrator. */
static void describe_mr(struct nlmsghdr *answer, void *item)
{
	const struct region *region = item;

	mnl_attr_put_u64(answer, RDMA_NLDEV_ATTR_RES_MRLEN, region->grant.length);
	put_pd_number(answer, region->pd);
}

static void describe_srq(struct nlmsghdr *answer, void *item)
{
	const struct srq *srq = item;

	mnl_attr_put_u8(answer, RDMA_NLDEV_ATTR_RES_TYPE,
			srq->domain ? IBV_SRQT_XRC : IBV_SRQT_BASIC);
	put_pd_number(answer, srq->pd);
	if (srq->domain)
		mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_RES_CQN, srq->cq->object.serial);
}

static void describe_qp(struct nlmsghdr *answer, void *item)
{
	struct qp *qp = item;
	enum ibv_qp_type type = qp->transport.type;
	struct ibv_qp_attr attr = { 0 };

	gates_harvest(qp);
	transport_query(&qp->transport, &attr);
	if (type == IBV_QPT_RC || type == IBV_QPT_UC) {
		mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_RES_RQPN, attr.dest_qp_num);
		mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_RES_RQ_PSN, attr.rq_psn);
	}
	mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_RES_SQ_PSN, attr.sq_psn);
	if (type != IBV_QPT_UD)
		mnl_attr_put_u8(answer, RDMA_NLDEV_ATTR_RES_PATH_MIG_STATE, attr.path_mig_state);
	mnl_attr_put_u8(answer, RDMA_NLDEV_ATTR_RES_TYPE, type);
	mnl_attr_put_u8(answer, RDMA_NLDEV_ATTR_RES_STATE, attr.qp_state);
	if (!qp->domain)
		put_pd_number(answer, qp->pd);
}

static void list_qps(const struct device *device, GArray *resources)
{
	g_autoptr(GList) qps =
		device->adapter ? g_hash_table_get_values(device->adapter->qps) : NULL;

	for (GList *link = qps; link; link = link->next) {
		struct qp *qp = link->data;
		/* An XRC receive QP has no owner, so one process that has it open is named. */
		const struct object *held =
			qp->xrc_references ? qp->xrc_references->data : &qp->object;
		struct resource resource = { qp, qp_number(qp), qp->transport.attr.port_num,
					     held->owner->client->pid };

		g_array_append_val(resources, resource);
	}
}

/* The numbers of Linux's enum rdma_cm_state, which no header gives to programs. */
static uint8_t cm_id_state(const struct ucma_id *id)
{
	static const uint8_t states[] = {
		[UCMA_IDLE] = 0,	  [UCMA_ADDRESS_QUERY] = 1,  [UCMA_ADDRESS_RESOLVED] = 2,
		[UCMA_ROUTE_QUERY] = 3,	  [UCMA_ROUTE_RESOLVED] = 4, [UCMA_CONNECTING] = 5,
		[UCMA_SERVICE_QUERY] = 7, [UCMA_BOUND] = 7,	     [UCMA_LISTENING] = 8,
		[UCMA_REMOVED] = 9,
	};
	enum {
		DISCONNECTED = 6
	};

	if (id->state == UCMA_CONNECTING && id->connection && id->connection->state == CM_TIMEWAIT)
		return DISCONNECTED;
	return states[id->state];
}

static void put_address(struct nlmsghdr *answer, enum rdma_nldev_attr type,
			const union ucma_address *address)
{
	struct sockaddr_storage storage = { 0 };

	memcpy(&storage, address, sizeof(*address));
	if (storage.ss_family)
		mnl_attr_put(answer, type, sizeof(storage), &storage);
}

static void describe_cm_id(struct nlmsghdr *answer, void *item)
{
	const struct ucma_id *id = item;

	if (id->connection && id->connection->local_qpn) {
		mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_RES_LQPN, id->connection->local_qpn);
		mnl_attr_put_u8(answer, RDMA_NLDEV_ATTR_RES_TYPE, id->qp_type);
	}
	mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_RES_PS, id->port_space);
	mnl_attr_put_u8(answer, RDMA_NLDEV_ATTR_RES_STATE, cm_id_state(id));
	put_address(answer, RDMA_NLDEV_ATTR_RES_SRC_ADDR, &id->source);
	put_address(answer, RDMA_NLDEV_ATTR_RES_DST_ADDR, &id->destination);
}

/* A listener on the wildcard address is on every device. */
static void list_cm_ids(const struct device *device, GArray *resources)
{
	const struct ucma_host *ucma = device->host->ucma;
	g_autoptr(GList) ids = ucma ? g_hash_table_get_values(ucma->ids) : NULL;

	for (GList *link = ids; link; link = link->next) {
		struct ucma_id *id = link->data;
		struct resource resource = { id, id->number,
					     id->port ? id->port->subnet->number : 0,
					     id->file->device_file->pid };

		if (id->port ? id->port->device == device : id->state == UCMA_LISTENING)
			g_array_append_val(resources, resource);
	}
}

#define KIND(name, NAME, NUMBER)                                                                   \
	name, RDMA_NLDEV_CMD_RES_##NAME##_GET, RDMA_NLDEV_ATTR_RES_##NAME,                         \
		RDMA_NLDEV_ATTR_RES_##NAME##_ENTRY, RDMA_NLDEV_ATTR_RES_##NUMBER

static const struct resource_kind kinds[] = {
	{ KIND("pd", PD, PDN), describe_shared, .objects = OBJECT_PD },
	{ KIND("cq", CQ, CQN), describe_cq, .objects = OBJECT_CQ },
	{ KIND("qp", QP, LQPN), describe_qp, list_qps },
	{ KIND("cm_id", CM_ID, CM_IDN), describe_cm_id, list_cm_ids },
	{ KIND("mr", MR, MRN), describe_mr, .objects = OBJECT_MR },
	{ KIND("ctx", CTX, CTXN), .objects = OBJECT_CONTEXT },
	{ KIND("srq", SRQ, SRQN), describe_srq, .objects = OBJECT_SRQ },
};

static void list_objects(const struct device *device, enum object_kind kind, GArray *resources)
{
	g_autoptr(GPtrArray) objects = adapter_objects(device->adapter, kind);

	for (unsigned int i = 0; i < objects->len; i++) {
		struct object *object = objects->pdata[i];
		struct resource resource = { object, object->serial, 0,
					     object->owner->client->pid };

		if (kind != OBJECT_PD || real_pd(object) == object)
			g_array_append_val(resources, resource);
	}
}

static int by_number(const void *a, const void *b)
{
	const struct resource *first = a, *second = b;

	return (first->number > second->number) - (first->number < second->number);
}

/* Of struct resource, in the order of their numbers. */
static GArray *list(const struct resource_kind *kind, const struct device *device)
{
	GArray *resources = g_array_new(false, false, sizeof(struct resource));

	if (device->adapter)
		leases_adopt(device->adapter, NULL);
	if (kind->list)
		kind->list(device, resources);
	else
		list_objects(device, kind->objects, resources);
	g_array_sort(resources, by_number);
	return resources;
}

static void send_counts(struct query *query, const struct device *device)
{
	struct nlmsghdr *answer = query_begin(query, device);
	struct nlattr *table = mnl_attr_nest_start(answer, RDMA_NLDEV_ATTR_RES_SUMMARY);

	for (const struct resource_kind *kind = kinds; kind < kinds + G_N_ELEMENTS(kinds); kind++) {
		g_autoptr(GArray) resources = list(kind, device);
		struct nlattr *entry =
			mnl_attr_nest_start(answer, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY);

		mnl_attr_put_strz(answer, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, kind->name);
		mnl_attr_put_u64(answer, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, resources->len);
		query_end_nest(query, entry);
	}
	query_end_nest(query, table);
	query_send(query);
}

int answer_resource_counts(struct query *query)
{
	return query_each_device(query, send_counts);
}

static void put_resource(struct nlmsghdr *answer, const struct resource_kind *kind,
			 const struct resource *resource)
{
	if (resource->port)
		mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_PORT_INDEX, resource->port);
	mnl_attr_put_u32(answer, kind->number, resource->number);
	mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_RES_PID, resource->pid);
	if (kind->describe)
		kind->describe(answer, resource->item);
}

static bool is_wanted(const struct query *query, const struct resource *resource)
{
	return !query->port || query->port->number == resource->port;
}

/* Each message is a table of as many as fit. */
static void dump(struct query *query, const struct resource_kind *kind, const GArray *resources)
{
	enum {
		LONGEST_ENTRY = 512
	};
	struct nlattr *table = NULL;

	for (unsigned int i = 0; i < resources->len; i++) {
		const struct resource *resource = &g_array_index(resources, struct resource, i);

		if (is_wanted(query, resource)) {
			if (!table)
				table = mnl_attr_nest_start(query_begin(query, query->device),
							    kind->table);

			struct nlattr *entry = mnl_attr_nest_start(&query->answer, kind->entry);

			put_resource(&query->answer, kind, resource);
			query_end_nest(query, entry);
		}
		if (table && (i + 1 == resources->len ||
			      query->answer.nlmsg_len + LONGEST_ENTRY > sizeof(query->room))) {
			query_end_nest(query, g_steal_pointer(&table));
			query_send(query);
		}
	}
}

static int send_one(struct query *query, const struct resource_kind *kind, GArray *resources)
{
	struct resource key = { 0 };
	unsigned int at;

	if (!query_number(query, kind->number, &key.number))
		return -EINVAL;
	if (!g_array_binary_search(resources, &key, by_number, &at) ||
	    !is_wanted(query, &g_array_index(resources, struct resource, at)))
		return -ENOENT;
	put_resource(query_begin(query, query->device), kind,
		     &g_array_index(resources, struct resource, at));
	query_send(query);
	return 0;
}

int answer_resources(struct query *query, unsigned int command)
{
	const struct resource_kind *kind = kinds;

	while (kind < kinds + G_N_ELEMENTS(kinds) && kind->command != command)
		kind++;
	if (kind == kinds + G_N_ELEMENTS(kinds) || !query->device)
		return -EINVAL;

	g_autoptr(GArray) resources = list(kind, query->device);

	if (!query->dump)
		return send_one(query, kind, resources);
	dump(query, kind, resources);
	return 0;
}
