/* The subnet management agent of every node. */
#include "subnet/fields.h"
#include "subnet/private.h"

enum {
	M_KEY_HIDDEN = 1,   /* protection levels: a Get without the key reads it as 0 */
	M_KEY_REQUIRED = 2, /* a Get without the key is dropped */
	INVALID = UMAD_STATUS_INVALID_ATTR_VALUE,
	VL_ARBITRATION_LOW = 1,
	VL_ARBITRATION_HIGH = 3,
	MELLANOX_OUI = 0x0002c9,
};

#define SL_TO_VL_DEFAULT 0x0123456701234567ULL

struct request {
	struct subnet_node *node;
	struct subnet_port *arrival;
	uint32_t modifier;
	const uint8_t *wanted; /* NULL in a Get */
	uint8_t *answer;       /* zeroed */
};

/* On a host, port 0 stands for the port that the SMP came in by. */
static struct subnet_port *numbered_port(const struct request *request, unsigned int number)
{
	if (number > request->node->info->port_count)
		return NULL;
	return number || node_is_switch(request->node) ? &request->node->ports[number]
						       : request->arrival;
}

/* Tables are those of the numbered port on a switch, and of the arrival port on a host. */
static struct subnet_port *table_port(const struct request *request, unsigned int number)
{
	return numbered_port(request, node_is_switch(request->node) ? number : 0);
}

static uint16_t node_description(const struct request *request)
{
	const char *description = request->node->info->description;

	memcpy(request->answer, description, strnlen(description, UMAD_LEN_SMP_DATA));
	return 0;
}

static uint16_t node_info(const struct request *request)
{
	const struct topology_node *info = request->node->info;
	uint8_t *data = request->answer;

	field_set(data, IB_NODE_BASE_VERS_F, UMAD_BASE_VERSION);
	field_set(data, IB_NODE_CLASS_VERS_F, 1);
	field_set(data, IB_NODE_TYPE_F, info->type);
	field_set(data, IB_NODE_NPORTS_F, info->port_count);
	field_set64(data, IB_NODE_SYSTEM_GUID_F, info->system_guid);
	field_set64(data, IB_NODE_GUID_F, info->guid);
	field_set64(data, IB_NODE_PORT_GUID_F, request->arrival->guid);
	field_set(data, IB_NODE_PARTITION_CAP_F, SUBNET_PKEYS);
	field_set(data, IB_NODE_DEVID_F, info->device_id);
	field_set(data, IB_NODE_LOCAL_PORT_F, request->arrival->number);
	field_set(data, IB_NODE_VENDORID_F, info->vendor_id);
	return 0;
}

static uint16_t switch_info(const struct request *request)
{
	static const enum MAD_FIELDS kept[] = { IB_SW_DEF_PORT_F, IB_SW_DEF_MCAST_PRIM_F,
						IB_SW_DEF_MCAST_NOT_PRIM_F, IB_SW_LIFE_TIME_F };
	struct switch_state *state = request->node->switch_state;
	const uint8_t *wanted = request->wanted;
	uint8_t *data = request->answer;

	if (wanted) {
		unsigned int top = field_get(wanted, IB_SW_LINEAR_FDB_TOP_F);

		if (top > LID_UNICAST_LAST)
			return INVALID;
		if (top != state->lft_top)
			subnet_routes_changing(request->node->subnet);
		state->lft_top = top;
		if (field_get(wanted, IB_SW_STATE_CHANGE_F))
			state->port_state_change = false;
		for (size_t i = 0; i < G_N_ELEMENTS(kept); i++)
			field_set(state->kept, kept[i], field_get(wanted, kept[i]));
	}
	memcpy(data, state->kept, sizeof(state->kept));
	field_set(data, IB_SW_LINEAR_FDB_CAP_F, LID_UNICAST_LAST + 1);
	field_set(data, IB_SW_MCAST_FDB_CAP_F, MFT_CAPACITY);
	field_set(data, IB_SW_LINEAR_FDB_TOP_F, state->lft_top);
	field_set(data, IB_SW_STATE_CHANGE_F, state->port_state_change);
	field_set(data, IB_SW_PARTITION_ENFORCE_CAP_F, SUBNET_PKEYS);
	field_set(data, IB_SW_PARTITION_ENF_INB_F, 1);
	field_set(data, IB_SW_PARTITION_ENF_OUTB_F, 1);
	return 0;
}

static uint16_t guid_info(const struct request *request)
{
	field_set64(request->answer, IB_GUID_GUID0_F, request->arrival->guid);
	return request->modifier ? INVALID : 0;
}

/* The top bit of PortInfo's modifier only says that the SM knows extended speeds. */
static struct subnet_port *port_info_port(const struct request *request)
{
	return numbered_port(request, request->modifier & INT32_MAX);
}

static uint16_t port_info(const struct request *request)
{
	struct subnet_port *port = port_info_port(request);

	if (!port)
		return INVALID;

	uint16_t status = request->wanted ? port_info_set(port, request->wanted) : 0;

	port_info_get(port, request->arrival, request->answer);
	return status;
}

static uint16_t pkey_table(const struct request *request)
{
	struct subnet_port *port = table_port(request, request->modifier >> 16);
	uint16_t pkeys[SUBNET_PKEYS];

	if (!port || (uint16_t)request->modifier)
		return INVALID;
	for (size_t i = 0; request->wanted && i < SUBNET_PKEYS; i++)
		pkeys[i] = request->wanted[2 * i] << 8 | request->wanted[2 * i + 1];
	if (request->wanted && memcmp(pkeys, port->pkeys, sizeof(pkeys))) {
		subnet_routes_changing(request->node->subnet);

		struct subnet_port before = *port;

		memcpy(port->pkeys, pkeys, sizeof(pkeys));
		port_report(port, &before, 0);
	}
	for (size_t i = 0; i < SUBNET_PKEYS; i++)
		((__be16 *)request->answer)[i] = htobe16(port->pkeys[i]);
	return 0;
}

static uint16_t sl_to_vl_table(const struct request *request)
{
	const struct subnet_port *in = table_port(request, request->modifier >> 8 & 0xff);
	struct subnet_port *out = table_port(request, request->modifier & 0xff);
	unsigned int count = request->node->info->port_count + 1;

	if (!in || !out)
		return INVALID;

	uint64_t **table = &out->private->sl_to_vl;

	if (request->wanted && !*table) {
		*table = g_new(uint64_t, count);
		for (unsigned int i = 0; i < count; i++)
			(*table)[i] = SL_TO_VL_DEFAULT;
	}
	if (request->wanted)
		(*table)[in->number] = field_get64(request->wanted, IB_SLTOVL_MAPPING_TABLE_F);
	field_set64(request->answer, IB_SLTOVL_MAPPING_TABLE_F,
		    *table ? (*table)[in->number] : SL_TO_VL_DEFAULT);
	return 0;
}

static uint16_t vl_arbitration_table(const struct request *request)
{
	struct subnet_port *port = table_port(request, request->modifier & 0xffff);
	unsigned int block = request->modifier >> 16;

	if (!port || (block != VL_ARBITRATION_LOW && block != VL_ARBITRATION_HIGH))
		return INVALID;

	__be16 *table = port->private->settings.vl_arbitration[block == VL_ARBITRATION_HIGH];

	if (request->wanted)
		memcpy(table, request->wanted, VL_ARBITRATION_ENTRIES * sizeof(*table));
	memcpy(request->answer, table, VL_ARBITRATION_ENTRIES * sizeof(*table));
	return 0;
}

static uint16_t linear_table(const struct request *request)
{
	GByteArray *lft = request->node->switch_state->lft;
	size_t first = (size_t)request->modifier * LFT_BLOCK;
	size_t length = lft->len;

	if (first > LID_UNICAST_LAST)
		return INVALID;
	if (first < length)
		memcpy(request->answer, lft->data + first, LFT_BLOCK);
	else
		memset(request->answer, LFT_NO_ROUTE, LFT_BLOCK);
	if (!request->wanted || !memcmp(request->answer, request->wanted, LFT_BLOCK))
		return 0;
	subnet_routes_changing(request->node->subnet);
	if (first >= length) {
		g_byte_array_set_size(lft, first + LFT_BLOCK);
		memset(lft->data + length, LFT_NO_ROUTE, first - length);
	}
	memcpy(lft->data + first, request->wanted, LFT_BLOCK);
	memcpy(request->answer, request->wanted, LFT_BLOCK);
	return 0;
}

static uint16_t multicast_table(const struct request *request)
{
	GArray *mft = request->node->switch_state->mft;
	unsigned int position = request->modifier >> 28;
	unsigned int first = (request->modifier & 0x1ff) * MFT_BLOCK;

	if (first >= MFT_CAPACITY || position > request->node->info->port_count / 16U)
		return INVALID;
	if (request->wanted && first >= mft->len)
		g_array_set_size(mft, first + MFT_BLOCK);
	for (size_t i = 0; first < mft->len && i < MFT_BLOCK; i++) {
		uint16_t *mask = &g_array_index(mft, struct mft_entry, first + i).ports[position];

		if (request->wanted)
			*mask = request->wanted[2 * i] << 8 | request->wanted[2 * i + 1];
		((__be16 *)request->answer)[i] = htobe16(*mask);
	}
	return 0;
}

/* Tools ask this of a replayed Mellanox node, to learn whether it runs FDR10. It does not. */
static uint16_t mellanox_port_info(const struct request *request)
{
	return request->node->info->vendor_id == MELLANOX_OUI ? 0 : UMAD_STATUS_ATTR_NOT_SUPPORTED;
}

static const struct attribute {
	uint16_t id;
	uint16_t (*handle)(const struct request *request);
	bool read_only;
	bool switch_only;
} attributes[] = {
	{ UMAD_SM_ATTR_NODE_DESC, node_description, .read_only = true },
	{ UMAD_SM_ATTR_NODE_INFO, node_info, .read_only = true },
	{ UMAD_SM_ATTR_SWITCH_INFO, switch_info, .switch_only = true },
	{ UMAD_SM_ATTR_GUID_INFO, guid_info },
	{ UMAD_SM_ATTR_PORT_INFO, port_info },
	{ UMAD_SM_ATTR_PKEY_TABLE, pkey_table },
	{ UMAD_SM_ATTR_SLVL_TABLE, sl_to_vl_table },
	{ UMAD_SM_ATTR_VL_ARB_TABLE, vl_arbitration_table },
	{ UMAD_SM_ATTR_LINEAR_FT, linear_table, .switch_only = true },
	{ UMAD_SM_ATTR_MCAST_FT, multicast_table, .switch_only = true },
	{ UMAD_SM_ATTR_MLNX_EXT_PORT_INFO, mellanox_port_info },
};

static uint16_t handle(const struct request *request, const struct umad_smp *smp)
{
	if (smp->class_version != 1)
		return UMAD_STATUS_BAD_VERSION;
	for (size_t i = 0; i < G_N_ELEMENTS(attributes); i++) {
		const struct attribute *attribute = &attributes[i];

		if (attribute->id == be16toh(smp->attr_id) &&
		    !(attribute->read_only && request->wanted) &&
		    !(attribute->switch_only && !node_is_switch(request->node)))
			return attribute->handle(request);
	}
	return UMAD_STATUS_ATTR_NOT_SUPPORTED;
}

/* A violation starts the lease, and an SM that has the key stops it. */
static bool passes_m_key_check(struct subnet_port *port, const struct umad_smp *smp)
{
	struct port_settings *settings = &port->private->settings;
	struct subnet_timer *lease = &port->private->m_key_timer;

	if (!settings->m_key || settings->m_key == be64toh(smp->mkey)) {
		subnet_timer_stop(lease);
		return true;
	}
	if (smp->method == UMAD_METHOD_GET && settings->m_key_protection < M_KEY_REQUIRED)
		return true;
	settings->m_key_violations += settings->m_key_violations < UINT16_MAX;
	if (settings->m_key_lease && !timer_entry_is_queued(&lease->entry))
		subnet_timer_start(&port->node->subnet->timers, lease,
				   settings->m_key_lease * 1000);
	return false;
}

static void serve(struct subnet_port *arrival, struct mad_packet *packet)
{
	struct umad_smp *smp = (struct umad_smp *)packet->data;
	struct subnet_port *port = end_port(arrival);
	const struct port_settings *settings = &port->private->settings;
	const struct umad_smp asked = *smp;
	const struct request request = { port->node, arrival, be32toh(asked.attr_mod),
					 asked.method == UMAD_METHOD_SET ? asked.data : NULL,
					 smp->data };

	memset(smp->data, 0, sizeof(smp->data));

	uint16_t status = handle(&request, &asked);
	bool is_port_info = !status && be16toh(asked.attr_id) == UMAD_SM_ATTR_PORT_INFO;

	if (is_port_info && !request.wanted && settings->m_key_protection == M_KEY_HIDDEN &&
	    settings->m_key != be64toh(asked.mkey))
		field_set64(smp->data, IB_PORT_MKEY_F, 0);
	if (is_port_info && request.wanted) {
		delivery_answer_now(port, packet, status);
		port_info_set_link(port_info_port(&request), asked.data);
	} else {
		delivery_answer(port, packet, status);
	}
}

bool sma_receive(struct subnet_port *arrival, struct mad_packet *packet)
{
	const struct umad_smp *smp = (const struct umad_smp *)packet->data;

	if (smp->method == UMAD_METHOD_TRAP_REPRESS) {
		trap_repress(end_port(arrival), be64toh(smp->tid));
		return false;
	}
	if ((smp->method != UMAD_METHOD_GET && smp->method != UMAD_METHOD_SET) ||
	    be16toh(smp->attr_id) == UMAD_SM_ATTR_SM_INFO)
		return false;
	if (passes_m_key_check(end_port(arrival), smp))
		serve(arrival, packet);
	return true;
}
