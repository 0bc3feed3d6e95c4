/* The performance management agent of every node. */
#include "subnet/fields.h"
#include "subnet/private.h"

enum {
	ALL_PORTS = 0xff,
	CAPABILITY_ALL_PORTS = 1 << 8,
	CAPABILITY_EXTENDED_WIDTH = 1 << 9,
	RESPONSE_TIME = 18,
	BYTES_PER_WORD = 4,
};

struct counter_field {
	enum MAD_FIELDS field;
	enum port_counter counter;
	unsigned int select; /* its bit in CounterSelect */
	uint64_t limit;
};

/* Counters left out here count what cannot happen on these links, and read as 0. */
static const struct counter_field basic_fields[] = {
	{ IB_PC_LINK_DOWNED_F, COUNTER_LINK_DOWNED, 2, UINT8_MAX },
	{ IB_PC_ERR_RCV_F, COUNTER_RCV_ERRORS, 3, UINT16_MAX },
	{ IB_PC_ERR_SWITCH_REL_F, COUNTER_RCV_SWITCH_RELAY_ERRORS, 5, UINT16_MAX },
	{ IB_PC_XMT_DISCARDS_F, COUNTER_XMIT_DISCARDS, 6, UINT16_MAX },
	{ IB_PC_ERR_XMTCONSTR_F, COUNTER_XMIT_CONSTRAINT_ERRORS, 7, UINT8_MAX },
	{ IB_PC_ERR_RCVCONSTR_F, COUNTER_RCV_CONSTRAINT_ERRORS, 8, UINT8_MAX },
	{ IB_PC_XMT_BYTES_F, COUNTER_XMIT_BYTES, 12, UINT32_MAX },
	{ IB_PC_RCV_BYTES_F, COUNTER_RCV_BYTES, 13, UINT32_MAX },
	{ IB_PC_XMT_PKTS_F, COUNTER_XMIT_PACKETS, 14, UINT32_MAX },
	{ IB_PC_RCV_PKTS_F, COUNTER_RCV_PACKETS, 15, UINT32_MAX },
	{ IB_NO_FIELD },
};

static const struct counter_field extended_fields[] = {
	{ IB_PC_EXT_XMT_BYTES_F, COUNTER_XMIT_BYTES, 0 },
	{ IB_PC_EXT_RCV_BYTES_F, COUNTER_RCV_BYTES, 1 },
	{ IB_PC_EXT_XMT_PKTS_F, COUNTER_XMIT_PACKETS, 2 },
	{ IB_PC_EXT_RCV_PKTS_F, COUNTER_RCV_PACKETS, 3 },
	{ IB_PC_EXT_XMT_UPKTS_F, COUNTER_UNICAST_XMIT_PACKETS, 4 },
	{ IB_PC_EXT_RCV_UPKTS_F, COUNTER_UNICAST_RCV_PACKETS, 5 },
	{ IB_PC_EXT_XMT_MPKTS_F, COUNTER_MULTICAST_XMIT_PACKETS, 6 },
	{ IB_PC_EXT_RCV_MPKTS_F, COUNTER_MULTICAST_RCV_PACKETS, 7 },
	{ IB_NO_FIELD },
};

/* Traffic has a short counter and a long one, each with its own reset. Errors have one. */
static void reset(struct subnet_port *port, const struct counter_field *field)
{
	uint64_t *value = &port->counters[field->counter];
	uint64_t *at_reset = &port->private->settings.counters_at_reset[field->counter];

	if (!field->limit) {
		*at_reset -= *value;
		*value = 0;
	} else if (field->counter <= COUNTER_RCV_PACKETS) {
		*at_reset = *value;
	} else {
		*value = 0;
	}
}

static uint64_t read_counter(const struct subnet_port *port, const struct counter_field *field)
{
	uint64_t value = port->counters[field->counter];

	if (field->limit)
		value -= port->private->settings.counters_at_reset[field->counter];
	return field->counter <= COUNTER_RCV_BYTES ? value / BYTES_PER_WORD : value;
}

static uint16_t counters(struct subnet_port *port, const struct counter_field *fields, bool set,
			 uint8_t *data)
{
	struct subnet_node *node = port->node;
	const struct subnet_config *config = &node->subnet->config;
	unsigned int number = field_get(data, IB_PC_PORT_SELECT_F);
	unsigned int selected = field_get(data, IB_PC_COUNTER_SELECT_F);
	unsigned int first = number == ALL_PORTS ? 1 : number ?: port->number;
	unsigned int last = number == ALL_PORTS ? node->info->port_count : first;

	if (last > node->info->port_count)
		return UMAD_STATUS_INVALID_ATTR_VALUE;
	if (config->callbacks.harvest_counters)
		config->callbacks.harvest_counters(config->context);
	memset(data, 0, UMAD_LEN_DM_DATA);
	field_set(data, IB_PC_PORT_SELECT_F, number);
	field_set(data, IB_PC_COUNTER_SELECT_F, selected);
	for (const struct counter_field *field = fields; field->field != IB_NO_FIELD; field++) {
		uint64_t sum = 0;

		for (unsigned int p = first; p <= last; p++) {
			if (set && (selected >> field->select & 1))
				reset(&node->ports[p], field);
			sum += read_counter(&node->ports[p], field);
		}
		if (field->limit)
			field_set(data, field->field, MIN(sum, field->limit));
		else
			field_set64(data, field->field, sum);
	}
	return 0;
}

static uint16_t class_port_info(uint8_t *data)
{
	memset(data, 0, UMAD_LEN_DM_DATA);
	field_set(data, IB_CPI_BASEVER_F, UMAD_BASE_VERSION);
	field_set(data, IB_CPI_CLASSVER_F, 1);
	field_set(data, IB_CPI_CAPMASK_F, CAPABILITY_ALL_PORTS | CAPABILITY_EXTENDED_WIDTH);
	field_set(data, IB_CPI_RESP_TIME_VALUE_F, RESPONSE_TIME);
	return 0;
}

bool pma_receive(struct subnet_port *port, struct mad_packet *packet)
{
	struct umad_dm_packet *mad = (struct umad_dm_packet *)packet->data;
	const struct umad_hdr *header = &mad->mad_hdr;
	bool set = header->method == UMAD_METHOD_SET;
	uint16_t attribute = be16toh(header->attr_id);
	uint16_t status = UMAD_STATUS_ATTR_NOT_SUPPORTED;

	if (header->mgmt_class != UMAD_CLASS_PERF_MGMT ||
	    (!set && header->method != UMAD_METHOD_GET))
		return false;
	if (header->class_version != 1)
		status = UMAD_STATUS_BAD_VERSION;
	else if (attribute == UMAD_ATTR_CLASS_PORT_INFO && !set)
		status = class_port_info(mad->data);
	else if (attribute == IB_GSI_PORT_COUNTERS)
		status = counters(port, basic_fields, set, mad->data);
	else if (attribute == IB_GSI_PORT_COUNTERS_EXT)
		status = counters(port, extended_fields, set, mad->data);
	delivery_answer(port, packet, status);
	return true;
}
