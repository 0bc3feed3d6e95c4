#include "daemon/counters.h"

struct hw_counter *hw_counters;
static unsigned int counter_count;

void hw_counter_register(struct hw_counter *counter)
{
	/* Files that define the same name share the counter. */
	for (const struct hw_counter *other = hw_counters; other; other = other->next) {
		if (g_str_equal(other->name, counter->name)) {
			counter->index = other->index;
			return;
		}
	}
	counter->index = counter_count++;
	counter->next = hw_counters;
	hw_counters = counter;
}

static uint64_t *counter_slot(const struct hw_counter *counter, const struct subnet_port *port)
{
	struct host *host = host_of_port(port);

	if (!host->hw_counters)
		host->hw_counters = g_new0(uint64_t, counter_count * host->node->info->port_count);
	return &host->hw_counters[(port->number - 1) * counter_count + counter->index];
}

void hw_counter_add(const struct hw_counter *counter, const struct subnet_port *port,
		    uint64_t amount)
{
	*counter_slot(counter, port) += amount;
}

uint64_t hw_counter_value(const struct hw_counter *counter, const struct subnet_port *port)
{
	return *counter_slot(counter, port);
}

const char *port_counter_name(enum port_counter counter)
{
	static const char *const names[COUNTER_COUNT] = {
		[COUNTER_XMIT_BYTES] = "port_xmit_data",
		[COUNTER_RCV_BYTES] = "port_rcv_data",
		[COUNTER_XMIT_PACKETS] = "port_xmit_packets",
		[COUNTER_RCV_PACKETS] = "port_rcv_packets",
		[COUNTER_UNICAST_XMIT_PACKETS] = "unicast_xmit_packets",
		[COUNTER_UNICAST_RCV_PACKETS] = "unicast_rcv_packets",
		[COUNTER_MULTICAST_XMIT_PACKETS] = "multicast_xmit_packets",
		[COUNTER_MULTICAST_RCV_PACKETS] = "multicast_rcv_packets",
		[COUNTER_LINK_DOWNED] = "link_downed",
		[COUNTER_RCV_ERRORS] = "port_rcv_errors",
		[COUNTER_RCV_SWITCH_RELAY_ERRORS] = "port_rcv_switch_relay_errors",
		[COUNTER_XMIT_DISCARDS] = "port_xmit_discards",
		[COUNTER_XMIT_CONSTRAINT_ERRORS] = "port_xmit_constraint_errors",
		[COUNTER_RCV_CONSTRAINT_ERRORS] = "port_rcv_constraint_errors",
	};

	return names[counter];
}

uint64_t port_counter_value(enum port_counter counter, const struct subnet_port *port)
{
	bool in_words = counter == COUNTER_XMIT_BYTES || counter == COUNTER_RCV_BYTES;

	return port->counters[counter] / (in_words ? 4 : 1);
}
