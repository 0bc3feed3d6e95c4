/* The hosts' addresses, for the other hooks. */
#pragma once

#include <netinet/in.h>

/* If `destination` is a host's address, that of this process's host; else 0. In network order. */
in_addr_t names_source_for(struct in_addr destination);
