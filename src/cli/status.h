/*
 * `weft status` and `weft top` show the hosts, and then sections that register themselves:
 *
 *	STATUS_SECTION(faults, 50, print_faults);
 */
#pragma once

#include <jansson.h>

#include "cli/table.h"

/* Gets the whole of what --json prints, and appends text. Sections come by rising order. */
typedef void status_printer(json_t *status, GString *out);

void status_register(int order, status_printer *print);

/* Append the line that describes the fabric, and every section. */
void status_describe_fabric(json_t *status, GString *out);
void status_describe_sections(json_t *status, GString *out);

#define STATUS_SECTION(name, order, print)                                                         \
	__attribute__((constructor)) static void register_##name##_section(void)                   \
	{                                                                                          \
		status_register(order, print);                                                     \
	}                                                                                          \
	struct table

/* For a HOST column, to be freed: "h1", or "h1/weft1" if that host of the status has several. */
char *status_device_label(json_t *host, const char *device);
