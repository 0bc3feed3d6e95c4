/*
 * The counters of a host's ports that sysfs shows in hw_counters/. A file defines those it bumps:
 *
 *	HW_COUNTER(out_of_buffer);
 *	hw_counter_add(&out_of_buffer, port, 1);
 */
#pragma once

#include "daemon/fabric.h"

struct hw_counter {
	const char *name;
	unsigned int index;
	struct hw_counter *next;
};

extern struct hw_counter *hw_counters;

void hw_counter_register(struct hw_counter *counter);
void hw_counter_add(const struct hw_counter *counter, const struct subnet_port *port,
		    uint64_t amount);
uint64_t hw_counter_value(const struct hw_counter *counter, const struct subnet_port *port);

/* A counter of the PMA as sysfs names and counts it. The name is NULL if sysfs lacks it. */
const char *port_counter_name(enum port_counter counter);
uint64_t port_counter_value(enum port_counter counter, const struct subnet_port *port);

#define HW_COUNTER(identifier)                                                                     \
	static struct hw_counter identifier;                                                       \
	__attribute__((constructor)) static void register_##identifier##_counter(void)             \
	{                                                                                          \
		hw_counter_register(&(identifier));                                                \
	}                                                                                          \
	static struct hw_counter identifier = { .name = #identifier }
