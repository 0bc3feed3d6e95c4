#include "daemon/fault/actions.h"

#include "daemon/adapter/inject.h"
#include "daemon/model/power.h"

bool fault_halts_host(enum fault_kind kind)
{
	return kind == FAULT_CRASH || kind == FAULT_POWER_OFF || kind == FAULT_REBOOT;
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

static char *check_links(const struct host *host)
{
	HOST_PORTS_FOREACH(host, port)
		if (port->subnet->peer)
			return NULL;
	return g_strdup_printf("%s has no cable", host->name);
}

/* For qp-error and cq-overrun. */
static char *check_queues(const struct fault_spec *spec)
{
	const struct host *host = spec->host;
	enum fault_kind kind = spec->kind;
	const char *noun = kind == FAULT_QP_ERROR ? "QP" : "CQ";
	g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(uint32_t));
	uint64_t nearest = 0;

	HOST_DEVICES_FOREACH(host, device) {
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
		return g_strdup_printf("%s has no %s", host->name, noun);
	if (!spec->object || nearest == spec->object)
		return NULL;
	return g_strdup_printf("%s has no %s %" G_GUINT64_FORMAT
			       "; did you mean `%s %s %s=%" G_GUINT64_FORMAT "`?",
			       host->name, noun, spec->object,
			       kind == FAULT_QP_ERROR ? "qp-error" : "cq-overrun", host->name,
			       kind == FAULT_QP_ERROR ? "qp" : "cq", nearest);
}

char *fault_check(const struct fault_spec *spec)
{
	const struct host *host = spec->host;
	enum fault_kind kind = spec->kind;
	bool needs_power = kind == FAULT_CRASH || kind == FAULT_RESUME ||
			   (kind >= FAULT_QP_ERROR && kind <= FAULT_DEVICE_REMOVE);

	if (needs_power && host->state == HOST_OFF)
		return g_strdup_printf("%s is off; `power-on %s` starts it", host->name,
				       host->name);
	if (kind == FAULT_POWER_ON && host->state == HOST_CRASHED)
		return g_strdup_printf(
			"%s has power, but has crashed; use `resume %s` or `reboot %s`", host->name,
			host->name, host->name);
	if (fault_halts_host(kind))
		return check_signals(host);
	if (kind == FAULT_LINK_DOWN || kind == FAULT_LINK_UP)
		return spec->port ? NULL : check_links(host);
	return kind == FAULT_QP_ERROR || kind == FAULT_CQ_OVERRUN ? check_queues(spec) : NULL;
}

char *fault_explain_miss(const struct fault_spec *spec)
{
	switch (spec->kind) {
	case FAULT_QP_ERROR:
		return g_strdup_printf("%s has no such QP that is out of RESET and not yet in ERR",
				       spec->host->name);
	case FAULT_CQ_OVERRUN:
		return g_strdup_printf("%s has no such CQ that has not overrun already",
				       spec->host->name);
	case FAULT_DEVICE_FATAL:
		return g_strdup_printf("no program on %s has a working device open",
				       spec->host->name);
	default:
		return NULL;
	}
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
	if (spec->host->state == to)
		return 0;
	host_spare(spec->host, spec->spared);
	host_set_state(spec->host, to);
	return 1;
}

static unsigned int set_link(struct subnet_port *port, bool up)
{
	if (!port->peer || subnet_link_is_cut(port) != up)
		return 0;
	subnet_set_link(port, up);
	return 1;
}

static unsigned int set_links(const struct subnet_node *node, bool up)
{
	unsigned int count = 0;

	for (unsigned int p = 1; p <= node->info->port_count; p++)
		count += set_link(&node->ports[p], up);
	return count;
}

static unsigned int set_host_links(const struct host *host, bool up)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < host->device_count; i++)
		count += set_links(host->devices[i].node, up);
	return count;
}

static void mend_links_and_devices(struct fabric *fabric)
{
	for (unsigned int i = 0; i < subnet_topology(fabric->subnet)->node_count; i++)
		set_links(subnet_node(fabric->subnet, i), true);
	for (unsigned int i = 0; i < fabric->device_count; i++)
		device_set_removed(&fabric->devices[i], false);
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
		return adapter_fail_qps(device, spec->object);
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

	HOST_DEVICES_FOREACH(spec->host, device)
		count += strike_device(device, spec);
	return count;
}

unsigned int fault_strike(struct fabric *fabric, const struct fault_spec *spec)
{
	bool up = spec->kind == FAULT_LINK_UP;

	switch (spec->kind) {
	case FAULT_CRASH:
		return halt_host(spec, HOST_CRASHED);
	case FAULT_RESUME:
		return move_host(spec->host, HOST_CRASHED, HOST_RUNNING);
	case FAULT_REBOOT:
		halt_host(spec, HOST_OFF);
		return 1;
	case FAULT_POWER_OFF:
		return halt_host(spec, HOST_OFF);
	case FAULT_POWER_ON:
		return move_host(spec->host, HOST_OFF, HOST_RUNNING);
	case FAULT_LINK_DOWN:
	case FAULT_LINK_UP:
		return spec->port ? set_link(spec->port, up) : set_host_links(spec->host, up);
	case FAULT_CLEAR:
		mend_links_and_devices(fabric);
		return 1;
	case FAULT_QP_ERROR:
	case FAULT_CQ_OVERRUN:
	case FAULT_DEVICE_FATAL:
	case FAULT_DEVICE_REMOVE:
		return strike_devices(spec);
	default:
		return 0;
	}
}
