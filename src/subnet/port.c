/* Ports and their links: state, training and power. */
#include <errno.h>

#include "subnet/private.h"
#include "subnet/sm/manager.h"

enum {
	SUBNET_TIMEOUT_DEFAULT = 18,
};

static const uint8_t lane_counts[] = { 1, 2, 4, 8, 12 };

static struct link_rate cable_rate(const struct subnet_port *port)
{
	return port->node->info->ports[port->number].rate;
}

static uint8_t width_bit(uint8_t lanes)
{
	return link_rate_verbs_width((struct link_rate){ .lanes = lanes });
}

uint8_t port_widths_supported(const struct subnet_port *port)
{
	uint8_t lanes = cable_rate(port).lanes;

	return width_bit(1) | width_bit(lanes) | (lanes > 4 ? width_bit(4) : 0) |
	       (lanes > 8 ? width_bit(8) : 0);
}

uint8_t port_speeds_supported(const struct subnet_port *port)
{
	return (2 << cable_rate(port).speed) - 1;
}

static bool is_roce(const struct subnet_port *port)
{
	return subnet_is_roce(port->node->subnet);
}

static void set_capabilities(struct subnet_port *port)
{
	if (is_roce(port)) {
		port->capabilities = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
		return;
	}
	port->capabilities = IBV_PORT_TRAP_SUP | IBV_PORT_SL_MAP_SUP | IBV_PORT_SYS_IMAGE_GUID_SUP |
			     IBV_PORT_EXTENDED_SPEEDS_SUP | IBV_PORT_CAP_MASK2_SUP |
			     IBV_PORT_CAP_MASK_NOTICE_SUP;
	if (!node_is_switch(port->node))
		port->capabilities |= IBV_PORT_CM_SUP | IBV_PORT_CLIENT_REG_SUP;
	port->capabilities2 = IBV_PORT_LINK_WIDTH_2X_SUP | IBV_PORT_LINK_SPEED_HDR_SUP |
			      IBV_PORT_LINK_SPEED_NDR_SUP;
}

static void stop_timers(struct port_private *private)
{
	subnet_timer_stop(&private->m_key_timer);
	subnet_timer_stop(&private->link_trap.timer);
	subnet_timer_stop(&private->local_trap.timer);
}

static enum ibv_mtu largest_mtu(const struct subnet_port *port)
{
	enum ibv_mtu mtu =
		MIN(port->private->ethernet_mtu ?: IBV_MTU_4096, port->private->mtu_limit);

	return is_roce(port) || !port->peer ? mtu : MIN(mtu, port->peer->private->mtu_limit);
}

/* The values at power-on. */
static void reset(struct subnet_port *port)
{
	struct port_private *private = port->private;

	port->rate = cable_rate(port);
	port->mtu = largest_mtu(port);
	port->lid = port->lmc = port->sm_lid = port->sm_sl = 0;
	port->subnet_timeout = is_roce(port) ? 0 : SUBNET_TIMEOUT_DEFAULT;
	gids_reset(port);
	memset(port->pkeys, 0, sizeof(port->pkeys));
	port->pkeys[0] = PKEY_DEFAULT;
	memset(port->counters, 0, sizeof(port->counters));
	private->settings = (struct port_settings){ .widths_enabled = port_widths_supported(port),
						    .speeds_enabled = port_speeds_supported(port) };
	g_clear_pointer(&private->sl_to_vl, g_free);
	g_queue_clear_full(&private->held, g_free);
	stop_timers(private);
}

static void m_key_lease_over(void *context)
{
	struct subnet_port *port = context;

	port->private->settings.m_key = 0;
	port->private->settings.m_key_protection = 0;
}

void port_init(struct subnet_port *port, struct subnet_node *node, unsigned int number)
{
	bool internal = number == 0 && node_is_switch(node);

	port->node = node;
	port->number = number;
	port->guid = node->info->ports[number].guid;
	port->state = internal ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	port->physical_state = internal ? PHYSICAL_LINK_UP : PHYSICAL_POLLING;
	port->private = g_new0(struct port_private, 1);
	port->private->mtu_limit = IBV_MTU_4096;
	port->private->m_key_timer = (struct subnet_timer){ m_key_lease_over, port };
	trap_init(&port->private->link_trap, port, UMAD_SM_LINK_STATE_CHANGED_TRAP);
	trap_init(&port->private->local_trap, port, UMAD_SM_LOCAL_CHANGES_TRAP);
	if (port == end_port(port))
		set_capabilities(port);
	reset(port);
}

void port_clear(struct subnet_port *port)
{
	port->peer = NULL; /* which may have been freed */
	reset(port);
	g_clear_pointer(&port->private->joins, g_array_unref);
	g_free(port->private);
}

static unsigned int differences(const struct subnet_port *now, const struct subnet_port *before)
{
	unsigned int changes = 0;

	if (now->state != before->state || now->physical_state != before->physical_state)
		changes |= PORT_CHANGED_STATE;
	if (now->state == IBV_PORT_ACTIVE && before->state != IBV_PORT_ACTIVE)
		changes |= PORT_BECAME_ACTIVE;
	if (now->state != IBV_PORT_ACTIVE && before->state == IBV_PORT_ACTIVE)
		changes |= PORT_LEFT_ACTIVE;
	if (now->lid != before->lid || now->lmc != before->lmc)
		changes |= PORT_CHANGED_LID;
	if (memcmp(now->pkeys, before->pkeys, sizeof(now->pkeys)))
		changes |= PORT_CHANGED_PKEYS;
	if (memcmp(now->gids, before->gids, sizeof(now->gids)))
		changes |= PORT_CHANGED_GID;
	if (now->sm_lid != before->sm_lid || now->sm_sl != before->sm_sl)
		changes |= PORT_CHANGED_SM;
	if (now->capabilities != before->capabilities || now->mtu != before->mtu ||
	    now->subnet_timeout != before->subnet_timeout)
		changes |= PORT_CHANGED_OTHER;
	return changes;
}

static void report_violations(const struct subnet *subnet)
{
	if (subnet->started && subnet->config.callbacks.violations_changed)
		subnet->config.callbacks.violations_changed(subnet->config.context);
}

void port_report(struct subnet_port *port, const struct subnet_port *before, unsigned int changes)
{
	const struct subnet *subnet = port->node->subnet;

	if (memcmp(port->counters, before->counters, sizeof(port->counters)))
		report_violations(subnet);
	changes |= differences(port, before);
	if (changes && subnet->started && !node_is_switch(port->node) &&
	    subnet->config.callbacks.port_changed)
		subnet->config.callbacks.port_changed(subnet->config.context, port, changes);
}

/* The best rate that both ends have enabled. False if they have none in common. */
static bool negotiate(const struct subnet_port *port, struct link_rate *rate)
{
	const struct port_settings *near = &port->private->settings;
	const struct port_settings *far = &port->peer->private->settings;
	unsigned int widths = near->widths_enabled & far->widths_enabled;
	unsigned int speeds = near->speeds_enabled & far->speeds_enabled;

	for (size_t i = 0; i < G_N_ELEMENTS(lane_counts); i++)
		if (widths & width_bit(lane_counts[i]))
			rate->lanes = lane_counts[i];
	rate->speed = g_bit_nth_msf(speeds, -1);
	return widths && speeds;
}

static bool is_enabled(const struct subnet_port *port)
{
	return port->node->powered && !port->private->settings.disabled;
}

static enum port_physical_state unlinked_state(const struct subnet_port *port)
{
	return is_enabled(port) ? PHYSICAL_POLLING : PHYSICAL_DISABLED;
}

/* `rate` is NULL for a link that goes down. */
static void set_end(struct subnet_port *port, const struct link_rate *rate)
{
	if (rate) {
		port->state = is_roce(port) ? IBV_PORT_ACTIVE : IBV_PORT_INIT;
		port->physical_state = PHYSICAL_LINK_UP;
		port->rate = *rate;
	} else {
		port->state = IBV_PORT_DOWN;
		port->physical_state = unlinked_state(port);
		port->counters[COUNTER_LINK_DOWNED]++;
	}
	if (port->node->switch_state) {
		port->node->switch_state->port_state_change = true;
		trap_raise(&end_port(port)->private->link_trap);
	} else {
		managers_link_changed(port);
	}
}

static void set_both_ends(struct subnet_port *port, const struct link_rate *rate)
{
	struct subnet_port *peer = port->peer;

	subnet_routes_changing(port->node->subnet);
	if (is_roce(port))
		route_forget_distances(port->node->subnet);

	struct subnet_port before[] = { *port, *peer };

	set_end(port, rate);
	set_end(peer, rate);
	subnet_log(port->node, "link", "the link between %s:%u and %s:%u is %s",
		   port->node->info->name, port->number, peer->node->info->name, peer->number,
		   rate ? "up" : "down");
	port_report(port, &before[0], 0);
	port_report(peer, &before[1], 0);
}

void link_update(struct subnet_port *port)
{
	bool possible =
		port->peer && !port->private->cut && is_enabled(port) && is_enabled(port->peer);
	struct link_rate rate;

	if (port->state != IBV_PORT_DOWN) {
		if (!possible)
			set_both_ends(port, NULL);
	} else if (possible && negotiate(port, &rate)) {
		set_both_ends(port, &rate);
	} else {
		struct subnet_port before = *port;

		port->physical_state = unlinked_state(port);
		port_report(port, &before, 0);
	}
}

void link_retrain(struct subnet_port *port)
{
	if (port->state != IBV_PORT_DOWN)
		set_both_ends(port, NULL);
	link_update(port);
}

void subnet_set_link(struct subnet_port *port, bool up)
{
	if (!port->peer)
		return;
	port->private->cut = port->peer->private->cut = !up;
	link_update(port);
}

bool subnet_link_is_cut(const struct subnet_port *port)
{
	return port->private->cut;
}

static void reset_switch(struct subnet_node *node)
{
	struct switch_state *state = node->switch_state;

	reset(node->ports);
	g_byte_array_set_size(state->lft, 0);
	g_array_set_size(state->mft, 0);
	state->lft_top = 0;
	memset(state->kept, 0, sizeof(state->kept));
}

void subnet_set_power(struct subnet_node *node, bool on)
{
	if (node->powered == on)
		return;
	subnet_routes_changing(node->subnet);
	node->powered = on;
	for (unsigned int p = 1; p <= node->info->port_count; p++) {
		struct subnet_port *port = &node->ports[p];

		link_update(port);
		if (!on) {
			struct subnet_port before = *port;

			reset(port);
			port_report(port, &before, 0);
		}
	}
	if (!node_is_switch(node))
		return;
	managers_follow_power(node);
	if (!on)
		reset_switch(node);
}

void subnet_set_cpu_stopped(struct subnet_node *host, bool stopped)
{
	host->cpu_stopped = stopped;
	for (unsigned int p = 1; !stopped && p <= host->info->port_count; p++) {
		delivery_release(&host->ports[p]);
		agents_resume(&host->ports[p]);
	}
}

void subnet_port_set_is_sm(struct subnet_port *port, bool is_sm)
{
	struct subnet_port before = *port;

	if (is_sm == !!(port->capabilities & IBV_PORT_SM))
		return;
	port->capabilities ^= IBV_PORT_SM;
	subnet_log(port->node, "sm", "IsSM is %s on port %u", is_sm ? "set" : "clear",
		   port->number);
	trap_raise(&port->private->local_trap);
	port_report(port, &before, 0);
}

int subnet_port_match_pkey(const struct subnet_port *port, uint16_t pkey)
{
	int found = -ENOENT;

	/* With both memberships in the table, the full one is the better to answer with. */
	for (int i = 0; i < SUBNET_PKEYS; i++) {
		if (!pkey_match(port->pkeys[i], pkey))
			continue;
		if (port->pkeys[i] & PKEY_FULL_MEMBER)
			return i;
		if (found < 0)
			found = i;
	}
	return found;
}

void subnet_port_count(struct subnet_port *port, enum port_counter counter)
{
	port->counters[counter]++;
	if (counter == COUNTER_PKEY_VIOLATIONS || counter == COUNTER_QKEY_VIOLATIONS)
		report_violations(port->node->subnet);
}

void subnet_port_join(struct subnet_port *port, const struct gid *group)
{
	if (!is_roce(port))
		return;
	if (!port->private->joins)
		port->private->joins = g_array_new(false, false, sizeof(*group));
	g_array_append_vals(port->private->joins, group, 1);
}

void subnet_port_leave(struct subnet_port *port, const struct gid *group)
{
	GArray *joins = port->private->joins;

	for (unsigned int i = 0; joins && i < joins->len; i++) {
		if (!memcmp(&g_array_index(joins, struct gid, i), group, sizeof(*group))) {
			g_array_remove_index_fast(joins, i);
			return;
		}
	}
}

static void update_mtu(struct subnet_port *port)
{
	subnet_routes_changing(port->node->subnet);

	struct subnet_port before = *port;

	port->mtu = largest_mtu(port);
	port_report(port, &before, 0);
}

void subnet_port_set_mtu(struct subnet_port *port, enum ibv_mtu mtu)
{
	port->private->ethernet_mtu = mtu;
	update_mtu(port);
}

bool subnet_port_limit_mtu(struct subnet_port *port, enum ibv_mtu mtu)
{
	if (port->private->mtu_limit == mtu)
		return false;
	port->private->mtu_limit = mtu;
	update_mtu(port);
	if (port->peer && !is_roce(port)) {
		update_mtu(port->peer);
		managers_sweep(port->node->subnet);
	}
	return true;
}

uint32_t subnet_link_mtu(const struct subnet_port *port)
{
	return 128U << MIN(port->mtu, port->peer->mtu);
}

bool subnet_port_change_lid(struct subnet_port *port)
{
	uint16_t lid = port->state == IBV_PORT_ACTIVE ? managers_new_lid(port) : 0;

	if (!lid)
		return false;
	subnet_routes_changing(port->node->subnet);

	struct subnet_port before = *port;

	port->lid = lid;
	port->lmc = 0;
	managers_sweep(port->node->subnet);
	port_report(port, &before, 0);
	return true;
}
