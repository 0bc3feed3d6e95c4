/* The records that describe what the last sweep found. */
#include "subnet/sm/sa.h"

enum {
	RECORD_ROOM = 112,
	NODE_INFO_SIZE = 40,
	SWITCH_INFO_SIZE = 20,
	COMPONENT_CAPABILITIES = 1 << 7,
};

#define MATCH_CAPABILITY_BITS 0x80000000U

/* Each record begins with a LID and 16 more bits of identity. */
struct record {
	__be16 lid;
	union {
		__be16 block;
		uint8_t ports[2];
	};
	uint8_t rest[RECORD_ROOM - 4];
};

static struct record record_of(struct sm_port *port)
{
	return (struct record){ .lid = htobe16(sm_end_port(port)->lid) };
}

static uint16_t for_end_ports(struct sa_request *request,
			      void (*offer)(struct sa_request *request, struct sm_port *port))
{
	for (unsigned int i = 0; i < request->view->end_ports->len; i++)
		offer(request, request->view->end_ports->pdata[i]);
	return 0;
}

static uint16_t for_switches(struct sa_request *request,
			     void (*offer)(struct sa_request *request, struct sm_node *node))
{
	for (unsigned int i = 0; i < request->view->switches->len; i++)
		offer(request, request->view->switches->pdata[i]);
	return 0;
}

static uint16_t for_all_ports(struct sa_request *request,
			      void (*offer)(struct sa_request *request, struct sm_port *port))
{
	for (unsigned int i = 0; i < request->view->end_ports->len; i++) {
		struct sm_port *port = request->view->end_ports->pdata[i];

		offer(request, port);
		for (unsigned int p = 1; port->node->is_switch && p <= port->node->port_count; p++)
			offer(request, &port->node->ports[p]);
	}
	return 0;
}

static void offer_node(struct sa_request *request, struct sm_port *port)
{
	struct record record = record_of(port);

	memcpy(record.rest, port->node->info, NODE_INFO_SIZE);
	field_set64(record.rest, IB_NODE_PORT_GUID_F, port->guid);
	field_set(record.rest, IB_NODE_LOCAL_PORT_F, port->number);
	memcpy(record.rest + NODE_INFO_SIZE, port->node->description, UMAD_LEN_SMP_DATA);
	sa_offer(request, &record);
}

static uint16_t find_nodes(struct sa_request *request)
{
	return for_end_ports(request, offer_node);
}

static void offer_port_info(struct sa_request *request, struct sm_port *port)
{
	const struct record *asked = request->record;
	struct record record = record_of(port);
	uint64_t exact = UINT64_MAX;

	if ((request->components & COMPONENT_CAPABILITIES) &&
	    (request->modifier & MATCH_CAPABILITY_BITS)) {
		if (field_get(asked->rest, IB_PORT_CAPMASK_F) &
		    ~field_get(port->info, IB_PORT_CAPMASK_F))
			return;
		exact &= ~COMPONENT_CAPABILITIES;
	}
	record.ports[0] = port->number;
	memcpy(record.rest, port->info, UMAD_LEN_SMP_DATA);
	field_set64(record.rest, IB_PORT_MKEY_F, 0);
	if (port->known && sa_matches(request, &record, exact))
		sa_append(request, &record);
}

static uint16_t find_port_infos(struct sa_request *request)
{
	return for_all_ports(request, offer_port_info);
}

static void offer_link(struct sa_request *request, struct sm_port *port)
{
	struct record record = record_of(port);

	if (!port->peer)
		return;

	__be16 to_lid = htobe16(sm_end_port(port->peer)->lid);

	record.ports[0] = port->number;
	record.ports[1] = port->peer->number;
	memcpy(record.rest, &to_lid, sizeof(to_lid));
	sa_offer(request, &record);
}

static uint16_t find_links(struct sa_request *request)
{
	return for_all_ports(request, offer_link);
}

static void offer_guids(struct sa_request *request, struct sm_port *port)
{
	struct record record = record_of(port);

	field_set64(&record, IB_SA_GIR_GUID0_F, port->guid);
	sa_offer(request, &record);
}

static uint16_t find_guids(struct sa_request *request)
{
	return for_end_ports(request, offer_guids);
}

static void offer_pkeys(struct sa_request *request, struct sm_port *port)
{
	struct record record = record_of(port);

	record.rest[0] = port->number;
	for (size_t i = 0; i < SUBNET_PKEYS; i++) {
		record.rest[4 + 2 * i] = port->pkeys[i] >> 8;
		record.rest[5 + 2 * i] = port->pkeys[i];
	}
	sa_offer(request, &record);
}

static uint16_t find_pkeys(struct sa_request *request)
{
	return for_end_ports(request, offer_pkeys);
}

static void offer_switch_info(struct sa_request *request, struct sm_node *node)
{
	struct record record = record_of(node->ports);

	memcpy(record.rest, node->switch_info, SWITCH_INFO_SIZE);
	sa_offer(request, &record);
}

static uint16_t find_switch_infos(struct sa_request *request)
{
	return for_switches(request, offer_switch_info);
}

static void offer_block(struct sa_request *request, struct sm_node *node, uint16_t block,
			const uint8_t *data)
{
	struct record record = record_of(node->ports);

	record.block = htobe16(block);
	memcpy(record.rest + 4, data, UMAD_LEN_SMP_DATA);
	sa_offer(request, &record);
}

static void offer_linear_blocks(struct sa_request *request, struct sm_node *node)
{
	for (size_t block = 0; block <= request->view->top_lid / LFT_BLOCK; block++)
		offer_block(request, node, block, node->lft + block * LFT_BLOCK);
}

static uint16_t find_linear_blocks(struct sa_request *request)
{
	return for_switches(request, offer_linear_blocks);
}

static void offer_multicast_blocks(struct sa_request *request, struct sm_node *node)
{
	for (unsigned int block = 0; block * MFT_BLOCK < request->sa->groups->len; block++) {
		for (unsigned int position = 0; position <= node->port_count / 16U; position++) {
			const uint8_t *data = sweep_known_block(node, UMAD_SM_ATTR_MCAST_FT,
								position << 28 | block);

			if (data)
				offer_block(request, node, position << 12 | block, data);
		}
	}
}

static uint16_t find_multicast_blocks(struct sa_request *request)
{
	return for_switches(request, offer_multicast_blocks);
}

/* Any other SM that answers is about to be master, so there is only this one to tell of. */
static uint16_t find_managers(struct sa_request *request)
{
	struct record record = record_of(request->view->end_ports->pdata[0]);

	election_describe(request->sa->sm, record.rest);
	if (!request->trusted)
		field_set64(record.rest, IB_SMINFO_KEY_F, 0);
	sa_offer(request, &record);
	return 0;
}

#define WIDTHS(...) ((const uint16_t[]){ __VA_ARGS__, 0 })

const struct record_type topology_records[] = {
	{ UMAD_SA_ATTR_NODE_REC, 112,
	  WIDTHS(16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512), find_nodes },
	{ UMAD_SA_ATTR_PORT_INFO_REC, 72,
	  WIDTHS(16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4,
		 4, 4, 8, 8, 8, 4, 4, 3, 5, 4, 1, 1, 1, 1, 16, 16, 16, 8),
	  find_port_infos },
	{ UMAD_SA_ATTR_LINK_REC, 8, WIDTHS(16, 8, 8, 16), find_links },
	{ UMAD_SA_ATTR_GUID_INFO_REC, 72, WIDTHS(16, 8, 8, 32, 64, 64, 64, 64, 64, 64, 64, 64),
	  find_guids },
	{ UMAD_SA_ATTR_PKEY_TABLE_REC, 72, WIDTHS(16, 16, 8, 24, 512), find_pkeys },
	{ UMAD_SA_ATTR_SWITCH_INFO_REC, 24, WIDTHS(16, 16, 16, 16, 16, 16), find_switch_infos },
	{ UMAD_SA_ATTR_LINEAR_FT_REC, 72, WIDTHS(16, 16, 32, 512), find_linear_blocks },
	{ UMAD_SA_ATTR_MCAST_FT_REC, 72, WIDTHS(16, 4, 3, 9, 32, 512), find_multicast_blocks },
	{ UMAD_SA_ATTR_SM_INFO_REC, 32, WIDTHS(16, 16, 64, 64, 32, 4, 4), find_managers },
	{ 0 },
};
