/* The PortInfo attribute. */
#include "subnet/fields.h"
#include "subnet/private.h"

enum {
	VLS_0_TO_7 = 4,
	RESPONSE_TIME = 16, /* 268 ms */
	DOWN_DEFAULT_POLLING = 2,
	ALL_WIDTHS = 0xff,
	ALL_BASE_SPEEDS = 15,
	NO_EXTENDED_SPEEDS = 30,
	ALL_EXTENDED_SPEEDS = 31,
};

/* What an SM may set and read back, and which has no effect where no packet ever queues. */
static const enum MAD_FIELDS kept_fields[] = {
	IB_PORT_VL_HIGH_LIMIT_F, IB_PORT_VL_STALL_COUNT_F, IB_PORT_HOQ_LIFE_F,
	IB_PORT_OPER_VLS_F,	 IB_PORT_LOCAL_PHYS_ERR_F, IB_PORT_OVERRUN_ERR_F,
	IB_PORT_LINK_DOWN_DEF_F,
};

static bool is_end_port(const struct subnet_port *port)
{
	return !node_is_switch(port->node) || port->number == 0;
}

static void get_end_port(const struct subnet_port *port, uint8_t *data)
{
	const struct port_settings *settings = &port->private->settings;

	field_set64(data, IB_PORT_MKEY_F, settings->m_key);
	field_set64(data, IB_PORT_GID_PREFIX_F, gid_prefix(&port->gids[0]));
	field_set(data, IB_PORT_LID_F, port->lid);
	field_set(data, IB_PORT_SMLID_F, port->sm_lid);
	field_set(data, IB_PORT_CAPMASK_F, port->capabilities);
	field_set(data, IB_PORT_CAPMASK2_F, port->capabilities2);
	field_set(data, IB_PORT_MKEY_LEASE_F, settings->m_key_lease);
	field_set(data, IB_PORT_MKEY_PROT_BITS_F, settings->m_key_protection);
	field_set(data, IB_PORT_LMC_F, port->lmc);
	field_set(data, IB_PORT_SMSL_F, port->sm_sl);
	field_set(data, IB_PORT_MKEY_VIOL_F, settings->m_key_violations);
	field_set(data, IB_PORT_PKEY_VIOL_F,
		  MIN(port->counters[COUNTER_PKEY_VIOLATIONS], UINT16_MAX));
	field_set(data, IB_PORT_QKEY_VIOL_F,
		  MIN(port->counters[COUNTER_QKEY_VIOLATIONS], UINT16_MAX));
	field_set(data, IB_PORT_GUID_CAP_F, 1);
	field_set(data, IB_PORT_SUBN_TIMEOUT_F, port->subnet_timeout);
	field_set(data, IB_PORT_RESP_TIME_VAL_F, RESPONSE_TIME);
}

static void get_link(const struct subnet_port *port, uint8_t *data)
{
	const struct port_settings *settings = &port->private->settings;
	unsigned int supported = port_speeds_supported(port);

	field_set(data, IB_PORT_LINK_WIDTH_ENABLED_F, settings->widths_enabled);
	field_set(data, IB_PORT_LINK_WIDTH_SUPPORTED_F, port_widths_supported(port));
	field_set(data, IB_PORT_LINK_WIDTH_ACTIVE_F, link_rate_verbs_width(port->rate));
	field_set(data, IB_PORT_LINK_SPEED_SUPPORTED_F, supported & SPEEDS_BASE);
	field_set(data, IB_PORT_LINK_SPEED_ENABLED_F, settings->speeds_enabled & SPEEDS_BASE);
	field_set(data, IB_PORT_LINK_SPEED_ACTIVE_F, 1 << MIN(port->rate.speed, SPEED_QDR));
	field_set(data, IB_PORT_LINK_SPEED_EXT_SUPPORTED_F, supported >> SPEED_FDR);
	field_set(data, IB_PORT_LINK_SPEED_EXT_ENABLED_F, settings->speeds_enabled >> SPEED_FDR);
	field_set(data, IB_PORT_LINK_SPEED_EXT_ACTIVE_F, (1 << port->rate.speed) >> SPEED_FDR);
	field_set(data, IB_PORT_STATE_F, port->state);
	field_set(data, IB_PORT_PHYS_STATE_F, port->physical_state);
	field_set(data, IB_PORT_NEIGHBOR_MTU_F, port->mtu);
	field_set(data, IB_PORT_MTU_CAP_F, port->private->mtu_limit);
	field_set(data, IB_PORT_VL_CAP_F, VLS_0_TO_7);
	field_set(data, IB_PORT_VL_ARBITRATION_HIGH_CAP_F, VL_ARBITRATION_ENTRIES);
	field_set(data, IB_PORT_VL_ARBITRATION_LOW_CAP_F, VL_ARBITRATION_ENTRIES);
	field_set(data, IB_PORT_PART_EN_INB_F, settings->enforce_inbound);
	field_set(data, IB_PORT_PART_EN_OUTB_F, settings->enforce_outbound);
}

void port_info_get(const struct subnet_port *port, const struct subnet_port *arrival, uint8_t *data)
{
	memcpy(data, port->private->settings.kept, UMAD_LEN_SMP_DATA);
	if (!field_get(data, IB_PORT_OPER_VLS_F))
		field_set(data, IB_PORT_OPER_VLS_F, VLS_0_TO_7);
	if (!field_get(data, IB_PORT_LINK_DOWN_DEF_F))
		field_set(data, IB_PORT_LINK_DOWN_DEF_F, DOWN_DEFAULT_POLLING);
	field_set(data, IB_PORT_LOCAL_PORT_F, arrival->number);
	get_link(port, data);
	if (is_end_port(port))
		get_end_port(port, data);
}

/* An SM raises a port one state at a time. Only the link can take it to Init. */
static bool state_is_reachable(const struct subnet_port *port, unsigned int state)
{
	return state == IBV_PORT_NOP || state == IBV_PORT_DOWN || port->number == 0 ||
	       (state == IBV_PORT_ARMED && port->state == IBV_PORT_INIT) ||
	       (state == IBV_PORT_ACTIVE && port->state >= IBV_PORT_ARMED);
}

static unsigned int widths_wanted(const struct subnet_port *port, const uint8_t *data)
{
	unsigned int widths = field_get(data, IB_PORT_LINK_WIDTH_ENABLED_F);

	if (widths == ALL_WIDTHS)
		return port_widths_supported(port);
	return widths ?: port->private->settings.widths_enabled;
}

static unsigned int speeds_wanted(const struct subnet_port *port, const uint8_t *data)
{
	unsigned int enabled = port->private->settings.speeds_enabled;
	unsigned int supported = port_speeds_supported(port);
	unsigned int base = field_get(data, IB_PORT_LINK_SPEED_ENABLED_F) ?: enabled & SPEEDS_BASE;
	unsigned int extended =
		field_get(data, IB_PORT_LINK_SPEED_EXT_ENABLED_F) ?: enabled >> SPEED_FDR;

	if (base == ALL_BASE_SPEEDS)
		base = supported;
	if (extended == ALL_EXTENDED_SPEEDS)
		extended = supported >> SPEED_FDR;
	else if (extended == NO_EXTENDED_SPEEDS)
		extended = 0;
	return (base & SPEEDS_BASE) | extended << SPEED_FDR;
}

static bool is_valid(const struct subnet_port *port, const uint8_t *data)
{
	if (is_end_port(port) && (field_get(data, IB_PORT_LID_F) > LID_UNICAST_LAST ||
				  field_get(data, IB_PORT_SMLID_F) > LID_UNICAST_LAST))
		return false;
	return state_is_reachable(port, field_get(data, IB_PORT_STATE_F)) &&
	       field_get(data, IB_PORT_PHYS_STATE_F) <= PHYSICAL_DISABLED &&
	       field_get(data, IB_PORT_NEIGHBOR_MTU_F) <= IBV_MTU_4096 &&
	       field_get(data, IB_PORT_OPER_VLS_F) <= VLS_0_TO_7 &&
	       (widths_wanted(port, data) & port_widths_supported(port)) &&
	       (speeds_wanted(port, data) & port_speeds_supported(port));
}

static void set_end_port(struct subnet_port *port, const uint8_t *data)
{
	struct port_settings *settings = &port->private->settings;

	settings->m_key = field_get64(data, IB_PORT_MKEY_F);
	settings->m_key_lease = field_get(data, IB_PORT_MKEY_LEASE_F);
	settings->m_key_protection = field_get(data, IB_PORT_MKEY_PROT_BITS_F);
	port->gids[0] = gid_make(field_get64(data, IB_PORT_GID_PREFIX_F), port->guid);
	port->lid = field_get(data, IB_PORT_LID_F);
	port->lmc = port->number ? field_get(data, IB_PORT_LMC_F) : 0;
	port->sm_lid = field_get(data, IB_PORT_SMLID_F);
	port->sm_sl = field_get(data, IB_PORT_SMSL_F);
	port->subnet_timeout = field_get(data, IB_PORT_SUBN_TIMEOUT_F);
	/* Counts of violations can only be cleared. */
	if (!field_get(data, IB_PORT_MKEY_VIOL_F))
		settings->m_key_violations = 0;
	if (!field_get(data, IB_PORT_PKEY_VIOL_F))
		port->counters[COUNTER_PKEY_VIOLATIONS] = 0;
	if (!field_get(data, IB_PORT_QKEY_VIOL_F))
		port->counters[COUNTER_QKEY_VIOLATIONS] = 0;
}

static enum ibv_mtu mtu_wanted(const struct subnet_port *port, const uint8_t *data)
{
	enum ibv_mtu mtu = field_get(data, IB_PORT_NEIGHBOR_MTU_F);

	return mtu ? MIN(mtu, port->private->mtu_limit) : port->mtu;
}

static bool changes_routes(const struct subnet_port *port, const uint8_t *data)
{
	const struct port_settings *settings = &port->private->settings;

	if (field_get(data, IB_PORT_STATE_F) > port->state || mtu_wanted(port, data) != port->mtu)
		return true;
	if (is_end_port(port))
		return field_get(data, IB_PORT_LID_F) != port->lid ||
		       field_get(data, IB_PORT_LMC_F) != port->lmc ||
		       field_get64(data, IB_PORT_GID_PREFIX_F) != gid_prefix(&port->gids[0]);
	return field_get(data, IB_PORT_PART_EN_INB_F) != settings->enforce_inbound ||
	       field_get(data, IB_PORT_PART_EN_OUTB_F) != settings->enforce_outbound;
}

uint16_t port_info_set(struct subnet_port *port, const uint8_t *data)
{
	struct port_settings *settings = &port->private->settings;
	unsigned int state = field_get(data, IB_PORT_STATE_F);

	if (!is_valid(port, data))
		return UMAD_STATUS_INVALID_ATTR_VALUE;
	if (changes_routes(port, data))
		subnet_routes_changing(port->node->subnet);

	struct subnet_port before = *port;

	for (size_t i = 0; i < G_N_ELEMENTS(kept_fields); i++)
		field_set(settings->kept, kept_fields[i], field_get(data, kept_fields[i]));
	settings->widths_enabled = widths_wanted(port, data) & port_widths_supported(port);
	settings->speeds_enabled = speeds_wanted(port, data) & port_speeds_supported(port);
	port->mtu = mtu_wanted(port, data);
	if (is_end_port(port)) {
		set_end_port(port, data);
	} else {
		settings->enforce_inbound = field_get(data, IB_PORT_PART_EN_INB_F);
		settings->enforce_outbound = field_get(data, IB_PORT_PART_EN_OUTB_F);
	}
	if (port->number && state >= IBV_PORT_ARMED)
		port->state = state;
	port_report(port, &before,
		    field_get(data, IB_PORT_CLIENT_REREG_F) ? PORT_CLIENT_REREGISTER : 0);
	return 0;
}

static bool drops_link(const uint8_t *data)
{
	return field_get(data, IB_PORT_STATE_F) == IBV_PORT_DOWN ||
	       field_get(data, IB_PORT_PHYS_STATE_F);
}

void port_info_set_link(struct subnet_port *port, const uint8_t *data)
{
	unsigned int physical_state = field_get(data, IB_PORT_PHYS_STATE_F);

	if (port->number == 0 || !drops_link(data))
		return;
	if (physical_state)
		port->private->settings.disabled = physical_state == PHYSICAL_DISABLED;
	link_retrain(port);
}
