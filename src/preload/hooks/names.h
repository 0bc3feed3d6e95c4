/* The hosts' addresses, for the other hooks. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>

/*
 * If `destination` is a host's address, that of this process's host in the same subnet, or else
 * its first; otherwise 0. In network order.
 */
in_addr_t names_source_for(struct in_addr destination);
/* Whether it is the address of a host that is crashed or off. */
bool names_host_is_down(struct in_addr address);
/* Puts the host's address in the kernel's answer to SIOCGIFADDR, if that is about its interface. */
void names_mend_interface_address(struct ifreq *request);
/* Answers SIOCGIFADDR, or SIOCGIFNETMASK, for the interface of a further port. False for others. */
bool names_describe_alias(struct ifreq *request, bool mask);
