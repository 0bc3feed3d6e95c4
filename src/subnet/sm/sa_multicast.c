/* Multicast groups, their members, and the switches' tables for them. */
#include <infiniband/umad_sa_mcm.h>

#include "subnet/sm/sa.h"

#define COMPONENT(name) UMAD_SA_MCM_COMP_MASK_##name
#define IPV4_BROADCAST_PREFIX 0xff12401bffff0000ULL
#define ASSIGNED_PREFIX 0xff12a01b00000000ULL /* of the MGIDs that an SA makes up */

enum {
	TO_JOIN = COMPONENT(PORT_GID) | COMPONENT(JOIN_STATE),
	TO_CREATE = COMPONENT(QKEY) | COMPONENT(PKEY) | COMPONENT(SL) | COMPONENT(FLOW_LABEL) |
		    COMPONENT(TCLASS),
	PLAIN_COMPONENTS = COMPONENT(QKEY) | COMPONENT(MLID) | COMPONENT(TCLASS) | COMPONENT(SL) |
			   COMPONENT(FLOW_LABEL) | COMPONENT(HOP_LIMIT),
	MTU_SELECTOR_BIT = 4,
	RATE_SELECTOR_BIT = 8,
	JOIN_STATES = 0xf,
	KEEPS_GROUP =
		UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER | UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_FULL_MEMBER,
	RECEIVES = UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER | UMAD_SA_MCM_JOIN_STATE_NON_MEMBER,
	IPOIB_QKEY = 0x0b1b,
};

struct member {
	uint64_t guid;
	uint8_t join_state;
};

struct group {
	struct umad_sa_mcmember_record record; /* without a port or a join state */
	GArray *members;
	bool permanent;
};

static uint8_t exactly(uint8_t value)
{
	return umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, value);
}

static unsigned int group_index(const struct group *group)
{
	return be16toh(group->record.mlid) - LID_MULTICAST_FIRST;
}

/* The lowest MLID that is free, or NULL if there is none. */
static struct group *group_new(struct sa *sa, const struct umad_sa_mcmember_record *record)
{
	unsigned int index = 0;

	while (index < sa->groups->len && sa->groups->pdata[index])
		index++;
	if (index == MFT_CAPACITY)
		return NULL;
	if (index == sa->groups->len)
		g_ptr_array_add(sa->groups, NULL);

	struct group *group = g_new0(struct group, 1);

	group->record = *record;
	group->record.mlid = htobe16(LID_MULTICAST_FIRST + index);
	group->members = g_array_new(false, false, sizeof(struct member));
	sa->groups->pdata[index] = group;
	return group;
}

static void group_free(struct sa *sa, struct group *group)
{
	sa->groups->pdata[group_index(group)] = NULL;
	g_array_unref(group->members);
	g_free(group);
}

void multicast_clear(struct sa *sa)
{
	for (unsigned int i = 0; i < sa->groups->len; i++)
		if (sa->groups->pdata[i])
			group_free(sa, sa->groups->pdata[i]);
	g_ptr_array_set_size(sa->groups, 0);
}

/* rdma_cm and IPoIB model their groups on the default partition's broadcast group. */
void multicast_reset(struct sa *sa)
{
	struct gid mgid = gid_make(IPV4_BROADCAST_PREFIX, UINT32_MAX);
	struct umad_sa_mcmember_record record = {
		.qkey = htobe32(IPOIB_QKEY),
		.mtu = exactly(IBV_MTU_2048),
		.pkey = htobe16(PKEY_DEFAULT),
		.rate = exactly(IBV_RATE_10_GBPS),
		.pkt_life = exactly(PACKET_LIFETIME),
		.scope_state = umad_sa_mcm_set_scope_state(UMAD_SA_MCM_ADDR_SCOPE_LINK_LOCAL, 0),
	};

	multicast_clear(sa);
	memcpy(record.mgid, &mgid, sizeof(mgid));
	group_new(sa, &record)->permanent = true;
}

static struct group *find_group(const struct sa *sa, const uint8_t *mgid)
{
	for (unsigned int i = 0; i < sa->groups->len; i++) {
		struct group *group = sa->groups->pdata[i];

		if (group && !memcmp(group->record.mgid, mgid, sizeof(group->record.mgid)))
			return group;
	}
	return NULL;
}

static struct member *member_at(const struct group *group, unsigned int index)
{
	return &g_array_index(group->members, struct member, index);
}

static struct member *find_member(const struct group *group, uint64_t guid)
{
	for (unsigned int i = 0; i < group->members->len; i++)
		if (member_at(group, i)->guid == guid)
			return member_at(group, i);
	return NULL;
}

/* One block of a switch's table. */
struct block {
	__be16 masks[MFT_POSITIONS][MFT_BLOCK];
};

static void mark(struct block *blocks, const struct sm_port *port, unsigned int entry)
{
	blocks[port->node->index].masks[port->number / 16][entry] |=
		htobe16(1 << port->number % 16);
}

/* All groups share one tree, rooted at the SM's switch, and use the branches that they need. */
static void mark_branch(struct block *blocks, const struct sm_port *port, bool receives,
			unsigned int entry)
{
	if (!port || !port->peer || !port->peer->node->is_switch)
		return;
	if (receives)
		mark(blocks, port->peer, entry);
	for (const struct sm_port *up = port->peer->node->uplink; up; up = up->peer->node->uplink) {
		mark(blocks, up, entry);
		mark(blocks, up->peer, entry);
	}
}

static void write_block(struct sa *sa, unsigned int number)
{
	const struct sm_view *view = sa->sm->view;
	g_autofree struct block *blocks = g_new0(struct block, view->switches->len);

	for (unsigned int entry = 0; entry < MFT_BLOCK; entry++) {
		unsigned int index = number * MFT_BLOCK + entry;
		const struct group *group =
			index < sa->groups->len ? sa->groups->pdata[index] : NULL;

		for (unsigned int i = 0; group && i < group->members->len; i++)
			mark_branch(blocks, sm_port_by_guid(view, member_at(group, i)->guid),
				    member_at(group, i)->join_state & RECEIVES, entry);
	}
	for (unsigned int i = 0; i < view->switches->len; i++) {
		struct sm_node *node = view->switches->pdata[i];

		for (unsigned int position = 0; position <= node->port_count / 16U; position++)
			sweep_write_block(sa->sm, node, UMAD_SM_ATTR_MCAST_FT,
					  position << 28 | number,
					  (const uint8_t *)blocks[i].masks[position]);
	}
}

void multicast_write_tables(struct sa *sa)
{
	for (unsigned int block = 0; block * MFT_BLOCK < sa->groups->len; block++)
		write_block(sa, block);
}

/* A sweep under way will write all tables at its end, and its view replaces this one. */
static void update_tables(struct sa *sa, unsigned int index)
{
	if (!sa->sm->next_view)
		write_block(sa, index / MFT_BLOCK);
}

static void leave(struct sa *sa, struct group *group, struct member *member, uint8_t join_state)
{
	member->join_state &= ~join_state;
	if (!member->join_state)
		g_array_remove_index(group->members, member - member_at(group, 0));
	for (unsigned int i = 0; i < group->members->len; i++)
		if (member_at(group, i)->join_state & KEEPS_GROUP)
			return;
	if (group->permanent)
		return;
	inform_of_gid(sa, UMAD_SM_MGID_DESTROYED_TRAP, group->record.mgid, NULL);
	group_free(sa, group);
}

void multicast_forget_port(struct sa *sa, uint64_t guid)
{
	for (unsigned int i = 0; i < sa->groups->len; i++) {
		struct group *group = sa->groups->pdata[i];
		struct member *member = group ? find_member(group, guid) : NULL;

		if (member)
			leave(sa, group, member, JOIN_STATES);
	}
}

static struct umad_sa_mcmember_record record_for(const struct sa *sa, const struct group *group,
						 const struct member *member)
{
	struct umad_sa_mcmember_record record = group->record;
	struct gid gid = gid_make(sa->sm->prefix, member->guid);

	memcpy(record.portgid, &gid, sizeof(gid));
	umad_sa_mcm_set_join_state(&record, member->join_state);
	return record;
}

static bool group_suits(const struct sa_request *request, const struct group *group)
{
	const struct umad_sa_mcmember_record *asked = request->record;
	const struct umad_sa_mcmember_record *record = &group->record;
	uint64_t components = request->components;

	return sa_matches(request, record, PLAIN_COMPONENTS) &&
	       (!(components & COMPONENT(PKEY)) ||
		pkey_match(be16toh(asked->pkey), be16toh(record->pkey) | PKEY_FULL_MEMBER)) &&
	       sa_satisfies(QUANTITY_PLAIN, sa_wish(components, MTU_SELECTOR_BIT, asked->mtu),
			    record->mtu) &&
	       sa_satisfies(QUANTITY_RATE, sa_wish(components, RATE_SELECTOR_BIT, asked->rate),
			    record->rate);
}

static bool in_partition(const struct sm_port *port, __be16 pkey)
{
	return pkey && sa_shared_pkey(port, port, be16toh(pkey));
}

static uint16_t create(struct sa_request *request, const struct sm_port *port, struct group **made)
{
	const struct umad_sa_mcmember_record *asked = request->record;
	uint64_t components = request->components;
	bool named = (components & COMPONENT(MGID)) &&
		     (gid_prefix(asked->mgid) || gid_guid(asked->mgid));
	uint8_t mtu = sa_choose(QUANTITY_PLAIN, sa_wish(components, MTU_SELECTOR_BIT, asked->mtu),
				field_get(port->info, IB_PORT_NEIGHBOR_MTU_F));
	uint8_t rate = sa_choose(QUANTITY_RATE, sa_wish(components, RATE_SELECTOR_BIT, asked->rate),
				 sa_port_rate(port));
	struct umad_sa_mcmember_record record = {
		.qkey = asked->qkey,
		.mtu = exactly(mtu),
		.tclass = asked->tclass,
		.pkey = asked->pkey,
		.rate = exactly(rate),
		.pkt_life = exactly(PACKET_LIFETIME),
		.sl_flow_hop = asked->sl_flow_hop,
		.scope_state = named ? asked->mgid[1] << 4 : UMAD_SA_MCM_ADDR_SCOPE_LINK_LOCAL << 4,
	};

	if ((components & TO_CREATE) != TO_CREATE)
		return SA_STATUS(INSUF_COMPS);
	if (!(asked->scope_state & KEEPS_GROUP) || !mtu || !rate ||
	    (named && asked->mgid[0] != 0xff) || !in_partition(port, asked->pkey))
		return SA_STATUS(REQ_INVALID);
	*made = group_new(request->sa, &record);
	if (!*made)
		return SA_STATUS(NO_RESOURCES);

	struct gid mgid = gid_make(ASSIGNED_PREFIX | request->sa->sm->prefix >> 32,
				   request->sa->sm->prefix << 32 | be16toh((*made)->record.mlid));

	memcpy((*made)->record.mgid, named ? asked->mgid : mgid.raw, sizeof(mgid));
	inform_of_gid(request->sa, UMAD_SM_MGID_CREATED_TRAP, (*made)->record.mgid, NULL);
	return 0;
}

static uint16_t join(struct sa_request *request)
{
	const struct umad_sa_mcmember_record *asked = request->record;
	const struct sm_port *port = sa_port_by_gid(request, asked->portgid);
	struct group *group =
		request->components & COMPONENT(MGID) ? find_group(request->sa, asked->mgid) : NULL;
	uint8_t join_state = asked->scope_state & JOIN_STATES;

	if ((request->components & TO_JOIN) != TO_JOIN)
		return SA_STATUS(INSUF_COMPS);
	if (!port || !join_state ||
	    (group && !(group_suits(request, group) && in_partition(port, group->record.pkey))))
		return SA_STATUS(REQ_INVALID);

	uint16_t status = group ? 0 : create(request, port, &group);

	if (status)
		return status;
	if (!find_member(group, port->guid))
		g_array_append_vals(group->members, &(struct member){ port->guid }, 1);

	struct member *member = find_member(group, port->guid);

	member->join_state |= join_state;

	struct umad_sa_mcmember_record record = record_for(request->sa, group, member);

	update_tables(request->sa, group_index(group));
	sa_append(request, &record);
	return 0;
}

static uint16_t remove_member(struct sa_request *request)
{
	const struct umad_sa_mcmember_record *asked = request->record;
	struct group *group = find_group(request->sa, asked->mgid);
	struct member *member = group ? find_member(group, gid_guid(asked->portgid)) : NULL;
	uint8_t join_state = member ? member->join_state & asked->scope_state : 0;

	if (~request->components & (TO_JOIN | COMPONENT(MGID)))
		return SA_STATUS(INSUF_COMPS);
	if (!join_state)
		return SA_STATUS(REQ_INVALID);

	struct umad_sa_mcmember_record record =
		record_for(request->sa, group, &(struct member){ member->guid, join_state });
	unsigned int index = group_index(group);

	leave(request->sa, group, member, join_state);
	update_tables(request->sa, index);
	sa_append(request, &record);
	return 0;
}

/* Members are listed only to a trusted requester, or to one that names the port. */
static uint16_t find_members(struct sa_request *request)
{
	bool by_port = request->components & COMPONENT(PORT_GID);

	for (unsigned int i = 0; i < request->sa->groups->len; i++) {
		const struct group *group = request->sa->groups->pdata[i];

		if (!group || !sa_matches(request, &group->record, COMPONENT(MGID)) ||
		    !group_suits(request, group))
			continue;
		if (!by_port && (!request->trusted || !group->members->len)) {
			sa_append(request, &group->record);
			continue;
		}
		for (unsigned int m = 0; m < group->members->len; m++) {
			struct umad_sa_mcmember_record record =
				record_for(request->sa, group, member_at(group, m));

			if (sa_matches(request, &record, TO_JOIN))
				sa_append(request, &record);
		}
	}
	return 0;
}

const struct record_type member_record = {
	UMAD_SA_ATTR_MCMEMBER_REC,
	sizeof(struct umad_sa_mcmember_record),
	(const uint16_t[]){ 128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 0 },
	find_members,
	join,
	remove_member,
};
