/*
 * How the ports of a host are addressed, for the daemon and the library alike.
 *
 * The ports of one index make an IP subnet, and those subnets follow each other. On the shared
 * network, port K of host N has 127.(1 + K).0.0 + N, and on its own 198.18.0.0 + 8192 K + N.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
	OWN_PREFIX_LENGTH = 19,
	OWN_SUBNET_SIZE = 1 << (32 - OWN_PREFIX_LENGTH),
	SHARED_SUBNET_SIZE = 1 << 16,
};

/* The name that leads to a port, from those of its host and its index: "h2-p1". */
#define PORT_NAME_INFIX "-p"
#define PORT_NAME_FORMAT "%s" PORT_NAME_INFIX "%u"

/* On the shared network port 0 has "lo", and each other port this alias of it, by its index. */
#define SHARED_ALIAS_FORMAT "lo:%u"

static inline uint32_t ip_subnet_size(bool own_network)
{
	return own_network ? OWN_SUBNET_SIZE : SHARED_SUBNET_SIZE;
}

/* For a name like "h2-p1", sets `index` and returns the length of the host's part; else 0. */
static inline size_t port_name_split(const char *name, unsigned int *index)
{
	const char *infix = strrchr(name, PORT_NAME_INFIX[0]);

	if (!infix || strncasecmp(infix, PORT_NAME_INFIX, strlen(PORT_NAME_INFIX)))
		return 0;

	const char *digits = infix + strlen(PORT_NAME_INFIX);
	size_t count = strspn(digits, "0123456789");

	if (count < 1 || count > 2 || digits[count])
		return 0;
	*index = strtoul(digits, NULL, 10);
	return infix - name;
}
