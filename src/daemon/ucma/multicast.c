#include "daemon/ucma/multicast.h"

#include <infiniband/umad_sa_mcm.h>

#include "daemon/ucma/bind.h"
#include "daemon/ucma/event.h"
#include "daemon/ucma/host.h"
#include "daemon/ucma/port.h"
#include "daemon/ucma/report.h"
#include "daemon/ucma/sa.h"
#include "proto/field.h"

enum {
	JOIN_TIMEOUT_MS = 3000,
	MULTICAST_QPN = 0xffffff,
	SIGNATURE_IPV4 = 0x401b,
	SIGNATURE_IPV6 = 0x601b,
	SIGNATURE_SA = 0xa01b, /* the SA chose this MGID */
};

/* The MGID of an IP group is the one that IPoIB would use (RFC 4391). */
static struct gid infiniband_mgid(const struct ucma_id *id, const union ucma_address *address)
{
	struct gid mgid = ucma_address_gid(address);
	bool ipv4 = address->any.sa_family == AF_INET;

	if (ucma_address_is_any(id->fabric, address))
		return (struct gid){ 0 };
	if (address->any.sa_family == AF_IB ||
	    (mgid.raw[0] == 0xff && field_load(mgid.raw + 2, 2) == SIGNATURE_SA))
		return mgid;
	if (ipv4) {
		mgid.raw[10] = mgid.raw[11] = 0;
		mgid.raw[12] &= 0x0f;
	}
	field_store(mgid.raw, 2, 0xff10 | UMAD_SA_MCM_ADDR_SCOPE_LINK_LOCAL);
	field_store(mgid.raw + 2, 2, ipv4 ? SIGNATURE_IPV4 : SIGNATURE_IPV6);
	field_store(mgid.raw + 4, 2, id->path.pkey);
	if (id->port_space == RDMA_PS_UDP)
		mgid.raw[3] = 0x01; /* keeps these groups apart from IPoIB's own */
	return mgid;
}

static struct ucma_event *add_event(struct ucma_group *group, enum rdma_cm_event_type type,
				    int status)
{
	struct ucma_event *event = ucma_event_add(group->id, type, status);

	event->group = group;
	event->response.uid = group->uid;
	event->response.id = group->number;
	return event;
}

static void report_joined(struct ucma_group *group, struct cm_path *path)
{
	struct ucma_id *id = group->id;
	struct ucma_abi_ud_param *ud =
		&add_event(group, RDMA_CM_EVENT_MULTICAST_JOIN, 0)->response.param.ud;

	path->address.global = true;
	path->address.sgid = id->path.address.sgid;
	path->address.dgid = group->mgid;
	ucma_describe_path(id->port, path, &ud->ah_attr);
	ud->qp_num = MULTICAST_QPN;
	ud->qkey = ucma_qkey(id);
}

static void join_done(struct ucma_sa_query *query, const struct ucma_sa_answer *answer)
{
	struct ucma_group *group = container_of(query, struct ucma_group, query);
	const struct umad_sa_mcmember_record *record = answer->records;
	int error = answer->error;

	if (error) {
		group->member = false;
		if (error == -ETIMEDOUT)
			ucma_log(group->id, "no-group",
				 "cannot join a multicast group: the SA does not answer");
		else
			ucma_log(group->id, "no-group",
				 "cannot join a multicast group: the SA refuses (status 0x%04x)",
				 answer->status);
		add_event(group, RDMA_CM_EVENT_MULTICAST_ERROR, error);
		return;
	}

	struct cm_path path = { .address = { .dlid = be16toh(record->mlid),
					     .traffic_class = record->tclass },
				.rate = umad_sa_get_rate_mtu_or_life(record->rate) };

	umad_sa_mcm_get_sl_flow_hop(record->sl_flow_hop, &path.address.sl, &path.address.flow_label,
				    &path.address.hop_limit);
	memcpy(&group->mgid, record->mgid, sizeof(group->mgid));
	report_joined(group, &path);
}

static void tell_sa(struct ucma_group *group, bool join)
{
	struct ucma_id *id = group->id;
	struct umad_sa_mcmember_record record = {
		.qkey = htobe32(ucma_qkey(id)),
		.pkey = htobe16(id->path.pkey),
		.scope_state = umad_sa_mcm_set_scope_state(UMAD_SA_MCM_ADDR_SCOPE_LINK_LOCAL,
							   group->join_state),
	};
	struct ucma_sa_request request = {
		.method = join ? UMAD_METHOD_SET : UMAD_SA_METHOD_DELETE,
		.attribute = UMAD_SA_ATTR_MCMEMBER_REC,
		.components = UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID |
			      UMAD_SA_MCM_COMP_MASK_JOIN_STATE,
		.record = &record,
		.size = sizeof(record),
		.timeout_ms = JOIN_TIMEOUT_MS,
	};

	/* With these the SA can create the group. */
	if (join)
		request.components |= UMAD_SA_MCM_COMP_MASK_PKEY | UMAD_SA_MCM_COMP_MASK_QKEY |
				      UMAD_SA_MCM_COMP_MASK_SL | UMAD_SA_MCM_COMP_MASK_FLOW_LABEL |
				      UMAD_SA_MCM_COMP_MASK_TCLASS;
	memcpy(record.mgid, &group->mgid, sizeof(record.mgid));
	memcpy(record.portgid, &id->path.address.sgid, sizeof(record.portgid));
	group->member = join;
	group->query.done = join_done;
	ucma_sa_send(id->port, &request, join ? &group->query : NULL);
}

/* The SA knows of ports, not of ids: a port leaves with the last of its members. */
static bool has_other_member(const struct ucma_group *group)
{
	for (const GList *link = group->id->port->groups.head; link; link = link->next) {
		const struct ucma_group *other = link->data;

		if (other != group && other->member && other->join_state == group->join_state &&
		    ucma_gid_equal(&other->mgid, &group->mgid))
			return true;
	}
	return false;
}

void ucma_group_destroy(struct ucma_group *group)
{
	struct ucma_id *id = group->id;

	ucma_sa_cancel(&group->query);
	if (group->member && id->host->state == HOST_RUNNING && !has_other_member(group))
		tell_sa(group, false);
	for (GList *link = id->events.head, *next; link; link = next) {
		struct ucma_event *event = link->data;

		next = link->next;
		if (event->group == group)
			ucma_event_remove(event);
	}
	g_queue_unlink(&id->groups, &group->id_link);
	g_queue_unlink(&id->port->groups, &group->port_link);
	g_hash_table_remove(id->host->ucma->groups, GUINT_TO_POINTER(group->number));
	g_free(group);
}

void ucma_groups_lost(struct ucma_port *port)
{
	for (GList *link = port->groups.head; link; link = link->next) {
		struct ucma_group *group = link->data;

		if (!group->member)
			continue;
		group->member = false;
		ucma_sa_cancel(&group->query);
		ucma_log(group->id, "no-group",
			 "a multicast membership has ended: the port went down or has a new SM");
		add_event(group, RDMA_CM_EVENT_MULTICAST_ERROR, -ENETRESET);
	}
}

static int join(const struct ucma_call *call, const union ucma_address *address, uint64_t uid,
		uint8_t join_state, uint64_t response_address)
{
	struct ucma_id *id = call->id;
	struct ucma_host *host = id->host->ucma;

	if ((id->state != UCMA_BOUND && id->state != UCMA_ADDRESS_RESOLVED) ||
	    id->qp_type != IBV_QPT_UD ||
	    (fabric_is_roce(id->fabric) && !ucma_address_is_multicast(address)))
		return -EINVAL;
	if (id->port->groups.length >= UCMA_MAX_MEMBERSHIPS)
		return -ENOMEM;

	struct ucma_abi_create_id_resp response = { ucma_new_number(host, host->groups) };
	int error = ucma_respond(call, response_address, &response, sizeof(response));

	if (error)
		return error;

	struct ucma_group *group = g_new0(struct ucma_group, 1);

	group->id = id;
	group->id_link.data = group->port_link.data = group;
	group->number = response.id;
	group->uid = uid;
	group->join_state = join_state;
	group->mgid = fabric_is_roce(id->fabric) ? ucma_address_gid(address)
						 : infiniband_mgid(id, address);
	g_queue_push_tail_link(&id->groups, &group->id_link);
	g_queue_push_tail_link(&id->port->groups, &group->port_link);
	g_hash_table_insert(host->groups, GUINT_TO_POINTER(group->number), group);
	if (fabric_is_roce(id->fabric))
		report_joined(group, &(struct cm_path){ .address.hop_limit = UCMA_ROCE_HOP_LIMIT });
	else
		tell_sa(group, true);
	return 0;
}

int ucma_join_ip_multicast(const struct ucma_call *call)
{
	const struct ucma_abi_join_ip_mcast *command = call->command;
	union ucma_address address;

	return ucma_address_read_ip(&address, &command->addr)
		       ?: join(call, &address, command->uid, UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER,
			       command->response);
}

int ucma_join_multicast(const struct ucma_call *call)
{
	const struct ucma_abi_join_mcast *command = call->command;
	union ucma_address address;

	if (command->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED ||
	    ucma_address_read(&address, &command->addr, command->addr_size))
		return -EINVAL;
	return join(call, &address, command->uid,
		    command->join_flags == RDMA_MC_JOIN_FLAG_FULLMEMBER
			    ? UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER
			    : UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_FULL_MEMBER,
		    command->response);
}

int ucma_leave_multicast(const struct ucma_call *call)
{
	const struct ucma_abi_destroy_id *command = call->command;
	struct ucma_group *group = g_hash_table_lookup(call->file->device_file->host->ucma->groups,
						       GUINT_TO_POINTER(command->id));

	if (!group || group->id->file != call->file)
		return -ENOENT;

	struct ucma_abi_destroy_id_resp response = { group->events_reported };
	int error = ucma_respond(call, command->response, &response, sizeof(response));

	if (!error)
		ucma_group_destroy(group);
	return error;
}
