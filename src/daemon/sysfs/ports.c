#include "daemon/sysfs/ports.h"

#include <inttypes.h>
#include <stdio.h>

#include "daemon/sysfs/pci.h"

static struct place enter_port(const struct port *port)
{
	struct place function = enter_pci_function(port->device);

	return enter_below(&function, "infiniband/%s/ports/%u", port->device->name, port->number);
}

static void put_tables(const struct place *directory, const struct subnet_port *port)
{
	bool roce = fabric_is_roce(host_behind(port)->fabric);
	struct place gids = enter_below(directory, "gids");
	struct place types = enter_below(directory, "gid_attrs/types");
	struct place devices = enter_below(directory, "gid_attrs/ndevs");
	struct place pkeys = enter_below(directory, "pkeys");
	char index[16];

	for (unsigned int i = 0; i < port->gid_count; i++) {
		snprintf(index, sizeof(index), "%u", i);
		put_groups(&gids, index, port->gids[i].raw, sizeof(struct gid));
		if (!subnet_port_has_gid(port, i))
			continue;
		put(&types, index, "%s", subnet_port_gid_is_v1(port, i) ? "IB/RoCE v1" : "RoCE v2");
		put(&devices, index, "%s", port_of(port)->interface);
	}
	for (unsigned int i = 0; i < (roce ? 1 : SUBNET_PKEYS); i++) {
		snprintf(index, sizeof(index), "%u", i);
		put(&pkeys, index, "0x%04x", port->pkeys[i]);
	}
}

struct place put_port(const struct port *own)
{
	static const char *const states[] = {
		[IBV_PORT_DOWN] = "DOWN",
		[IBV_PORT_INIT] = "INIT",
		[IBV_PORT_ARMED] = "ARMED",
		[IBV_PORT_ACTIVE] = "ACTIVE",
	};
	static const char *const physical_states[] = {
		[PHYSICAL_POLLING] = "Polling",
		[PHYSICAL_DISABLED] = "Disabled",
		[PHYSICAL_LINK_UP] = "LinkUp",
	};
	const struct subnet_port *port = own->subnet;
	bool roce = fabric_is_roce(own->device->host->fabric);
	struct place place = enter_port(own);

	put_tables(&place, port);
	put(&place, "lid", "0x%x", port->lid);
	put(&place, "lid_mask_count", "%u", port->lmc);
	put(&place, "sm_lid", "0x%x", port->sm_lid);
	put(&place, "sm_sl", "%u", port->sm_sl);
	put(&place, "cap_mask", "0x%08x", port->capabilities);
	put(&place, "rate", "%g Gb/sec (%uX %s)", link_rate_mbps(port->rate) / 1000.0,
	    port->rate.lanes, link_speed_name(port->rate.speed));
	put(&place, "link_layer", "%s", roce ? "Ethernet" : "InfiniBand");
	put(&place, "has_smi", "%d", !roce);
	put(&place, "phys_state", "%u: %s", port->physical_state,
	    physical_states[port->physical_state]);
	put(&place, "state", "%u: %s", port->state, states[port->state]);
	return place;
}

void put_counters(const struct port *port)
{
	/* The kernel has these too, for faults that weft's links do not have. */
	static const char *const always_zero[] = {
		"VL15_dropped",	       "excessive_buffer_overrun_errors",
		"link_error_recovery", "local_link_integrity_errors",
		"port_xmit_wait",      "port_rcv_remote_physical_errors",
		"symbol_error",
	};
	struct place directory = enter_port(port);
	struct place place = enter_below(&directory, "counters");
	struct place hardware = enter_below(&directory, "hw_counters");

	for (size_t i = 0; i < G_N_ELEMENTS(always_zero); i++)
		put(&place, always_zero[i], "0");
	for (enum port_counter i = 0; i < COUNTER_COUNT; i++)
		if (port_counter_name(i))
			put(&place, port_counter_name(i), "%" PRIu64,
			    port_counter_value(i, port->subnet));
	put(&hardware, "lifespan", "0"); /* for how many milliseconds a value may be reused */
	for (enum hw_counter i = 0; i < HW_COUNTERS; i++)
		put(&hardware, hw_counter_name(i), "%" PRIu64, port->counters[i]);
}
