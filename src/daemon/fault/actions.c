#include "daemon/fault/actions.h"

#include "daemon/adapter/inject.h"
#include "daemon/model/clients.h"
#include "daemon/model/module.h"
#include "daemon/model/power.h"

bool fault_halts_host(const struct fault_spec *spec)
{
	return spec->target.host && (spec->kind == FAULT_CRASH || spec->kind == FAULT_POWER_OFF ||
				     spec->kind == FAULT_REBOOT);
}

bool fault_signals_processes(const struct fault_spec *spec)
{
	return fault_halts_host(spec) || spec->kind == FAULT_KILL;
}

static char *check_signals(const struct host *host)
{
	for (const GList *link = host->clients.head; link; link = link->next) {
		const struct client *client = link->data;

		if (!signal_target_reachable(&client->signals))
			return g_strdup_printf(
				"a program on %s cannot be stopped or killed: %s", host->name,
				client->signals.is_init
					? "it is process 1 of a PID namespace that the daemon cannot "
					  "reach; start it under an init or a shell"
					: "the daemon may not signal it");
	}
	return NULL;
}

static char *check_links(const struct target *target, const char *name)
{
	g_autoptr(GPtrArray) ports = target_ports(target);

	for (unsigned int i = 0; i < ports->len; i++)
		if (((struct subnet_port *)ports->pdata[i])->peer)
			return NULL;
	return g_strdup_printf("%s has no cable", name);
}

/* For qp-error and cq-overrun. */
static char *check_queues(const struct fault_spec *spec, const char *name)
{
	enum fault_kind kind = spec->kind;
	const char *noun = kind == FAULT_QP_ERROR ? "QP" : "CQ";
	g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(uint32_t));
	uint64_t nearest = 0;

	HOST_DEVICES_FOREACH(spec->target.host, device) {
		if (!target_has_device(&spec->target, device))
			continue;

		g_autoptr(GArray) own = kind == FAULT_QP_ERROR ? adapter_list_qps(device)
							       : adapter_list_cqs(device);

		g_array_append_vals(numbers, own->data, own->len);
	}
	for (unsigned int i = 0; i < numbers->len; i++) {
		uint32_t number = g_array_index(numbers, uint32_t, i);

		if (!nearest || llabs((long long)(number - spec->object)) <
					llabs((long long)(nearest - spec->object)))
			nearest = number;
	}
	if (!numbers->len)
		return g_strdup_printf("%s has no %s", name, noun);
	if (!spec->object || nearest == spec->object)
		return NULL;
	return g_strdup_printf("%s has no %s %" G_GUINT64_FORMAT
			       "; did you mean `%s %s %s=%" G_GUINT64_FORMAT "`?",
			       name, noun, spec->object,
			       kind == FAULT_QP_ERROR ? "qp-error" : "cq-overrun", name,
			       kind == FAULT_QP_ERROR ? "qp" : "cq", nearest);
}

char *fault_check(const struct fault_spec *spec)
{
	const struct host *host = spec->target.host;
	enum fault_kind kind = spec->kind;
	bool needs_power = kind == FAULT_CRASH || kind == FAULT_RESUME ||
			   (kind >= FAULT_QP_ERROR && kind <= FAULT_LID_CHANGE);

	if (!host)
		return NULL;

	g_autofree char *name = target_name(&spec->target);

	if (needs_power && host->state == HOST_OFF)
		return g_strdup_printf("%s is off; `power-on %s` starts it", host->name,
				       host->name);
	if (kind == FAULT_POWER_ON && host->state == HOST_CRASHED)
		return g_strdup_printf(
			"%s has power, but has crashed; use `resume %s` or `reboot %s`", host->name,
			host->name, host->name);
	if (fault_signals_processes(spec))
		return check_signals(host);
	if (kind == FAULT_LINK_DOWN || kind == FAULT_LINK_UP || kind == FAULT_MTU)
		return check_links(&spec->target, name);
	return kind == FAULT_QP_ERROR || kind == FAULT_CQ_OVERRUN ? check_queues(spec, name) : NULL;
}

/* What is said of the target when the fault has struck nothing. */
static const char *const misses[FAULT_KINDS] = {
	[FAULT_QP_ERROR] = "has no such QP that is out of RESET and not yet in ERR",
	[FAULT_CQ_OVERRUN] = "has no such CQ that has not overrun already",
	[FAULT_KILL] = "has no such program that uses RDMA",
	[FAULT_GID_MOVE] = "has no device, or its GID table is full of entries that QPs hold",
	[FAULT_ADDRESS_CHANGE] = "has no device, or its GID table is full of entries that QPs hold",
	[FAULT_LID_CHANGE] = "has no Active port that the embedded SM manages",
};

char *fault_explain_miss(const struct fault_spec *spec)
{
	if (!misses[spec->kind] && spec->kind != FAULT_DEVICE_FATAL)
		return NULL;

	g_autofree char *name = target_name(&spec->target);

	if (spec->kind == FAULT_DEVICE_FATAL)
		return g_strdup_printf("no program on %s has a working device open", name);
	return g_strdup_printf("%s %s", name, misses[spec->kind]);
}

static unsigned int power_switch(struct subnet_node *node, bool on)
{
	if (node->powered == on)
		return 0;
	subnet_set_power(node, on);
	return 1;
}

static unsigned int move_host(struct host *host, enum host_state from, enum host_state to)
{
	if (host->state != from)
		return 0;
	host_set_state(host, to);
	return 1;
}

static unsigned int halt_host(const struct fault_spec *spec, enum host_state to)
{
	if (spec->target.host->state == to)
		return 0;
	host_spare(spec->target.host, spec->spared);
	host_set_state(spec->target.host, to);
	return 1;
}

static unsigned int set_link(struct subnet_port *port, bool up)
{
	if (!port->peer || subnet_link_is_cut(port) != up)
		return 0;
	subnet_set_link(port, up);
	return 1;
}

static bool move_gids(struct port *port)
{
	return !port->device->removed &&
	       subnet_port_renew_address(port->subnet, adapter_held_gids(port));
}

/* What Linux does when a bond fails over. The IP address stays. */
static bool change_address(struct port *port)
{
	struct fabric *fabric = port->device->host->fabric;

	if (fabric_is_roce(fabric) ? !move_gids(port) : port->device->removed)
		return false;
	MODULES_CALL(fabric, address_changed, port);
	return true;
}

static unsigned int strike_port(struct subnet_port *port, const struct fault_spec *spec)
{
	switch (spec->kind) {
	case FAULT_GID_MOVE:
		return move_gids(port_of(port));
	case FAULT_ADDRESS_CHANGE:
		return change_address(port_of(port));
	case FAULT_LID_CHANGE:
		return subnet_port_change_lid(port);
	case FAULT_MTU:
		return subnet_port_limit_mtu(port, spec->mtu);
	default:
		return set_link(port, spec->kind == FAULT_LINK_UP);
	}
}

static unsigned int strike_ports(const struct fault_spec *spec)
{
	g_autoptr(GPtrArray) ports = target_ports(&spec->target);
	unsigned int count = 0;

	for (unsigned int i = 0; i < ports->len; i++)
		count += strike_port(ports->pdata[i], spec);
	return count;
}

/* Whether a `clear` undoes what faults of that kind have done to the port. */
static bool undoes(const struct fault_spec *spec, enum fault_kind kind,
		   const struct subnet_port *port)
{
	return (spec->cleared == kind || spec->cleared == FAULT_KINDS) &&
	       (!(spec->target.host || spec->target.node) || target_has_port(&spec->target, port));
}

static unsigned int mend(struct fabric *fabric, const struct fault_spec *spec)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < subnet_topology(fabric->subnet)->node_count; i++) {
		struct subnet_node *node = subnet_node(fabric->subnet, i);

		for (unsigned int p = 1; p <= node->info->port_count; p++) {
			if (undoes(spec, FAULT_LINK_DOWN, &node->ports[p]))
				count += set_link(&node->ports[p], true);
			if (undoes(spec, FAULT_MTU, &node->ports[p]))
				count += subnet_port_limit_mtu(&node->ports[p], IBV_MTU_4096);
		}
	}
	for (unsigned int i = 0; i < fabric->device_count; i++) {
		struct device *device = &fabric->devices[i];

		if (!undoes(spec, FAULT_DEVICE_REMOVE, device->ports->subnet))
			continue;
		count += device->removed;
		device_set_removed(device, false);
	}
	return count;
}

static unsigned int remove_device(struct device *device)
{
	if (device->host->state == HOST_OFF || device->removed)
		return 0;
	adapter_fail_device(device);
	device_set_removed(device, true);
	return 1;
}

static unsigned int strike_device(struct device *device, const struct fault_spec *spec)
{
	switch (spec->kind) {
	case FAULT_QP_ERROR:
		return adapter_fail_qps(device, port_of(spec->target.port), spec->object);
	case FAULT_CQ_OVERRUN:
		return adapter_overrun_cqs(device, spec->object);
	case FAULT_DEVICE_FATAL:
		return adapter_fail_device(device);
	default:
		return remove_device(device);
	}
}

static unsigned int strike_devices(const struct fault_spec *spec)
{
	unsigned int count = 0;

	HOST_DEVICES_FOREACH(spec->target.host, device)
		if (target_has_device(&spec->target, device))
			count += strike_device(device, spec);
	return count;
}

unsigned int fault_strike(struct fabric *fabric, const struct fault_spec *spec)
{
	struct host *host = spec->target.host;

	switch (spec->kind) {
	case FAULT_CRASH:
		return halt_host(spec, HOST_CRASHED);
	case FAULT_RESUME:
		return move_host(host, HOST_CRASHED, HOST_RUNNING);
	case FAULT_REBOOT:
		halt_host(spec, HOST_OFF);
		return 1;
	case FAULT_POWER_OFF:
		return host ? halt_host(spec, HOST_OFF) : power_switch(spec->target.node, false);
	case FAULT_POWER_ON:
		return host ? move_host(host, HOST_OFF, HOST_RUNNING)
			    : power_switch(spec->target.node, true);
	case FAULT_LINK_DOWN:
	case FAULT_LINK_UP:
	case FAULT_GID_MOVE:
	case FAULT_ADDRESS_CHANGE:
	case FAULT_LID_CHANGE:
	case FAULT_MTU:
		return strike_ports(spec);
	case FAULT_CLEAR:
		return mend(fabric, spec) || spec->cleared == FAULT_KINDS;
	case FAULT_QP_ERROR:
	case FAULT_CQ_OVERRUN:
	case FAULT_DEVICE_FATAL:
	case FAULT_DEVICE_REMOVE:
		return strike_devices(spec);
	case FAULT_KILL:
		return clients_kill(host, spec->program, spec->spared);
	case FAULT_DROP: /* with no opcode: its trigger has dropped a packet */
		return 1;
	default:
		return 0;
	}
}
