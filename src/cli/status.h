/*
 * `weft status` prints the hosts, and then sections that register themselves:
 *
 *	STATUS_SECTION(faults, 50, print_faults);
 */
#pragma once

#include <jansson.h>

#include "cli/table.h"

/* Gets the whole of what --json prints. Sections come by rising order. */
typedef void status_printer(json_t *status);

void status_register(int order, status_printer *print);

#define STATUS_SECTION(name, order, print)                                                         \
	__attribute__((constructor)) static void register_##name##_section(void)                   \
	{                                                                                          \
		status_register(order, print);                                                     \
	}                                                                                          \
	struct table
