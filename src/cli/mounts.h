/* The /sys and /etc/hosts of a host with a network of its own. */
#pragma once

/*
 * Mounts them from the fabric's directory. The caller is in the host's network namespace, and in a
 * new mount namespace. Returns NULL, or what went wrong and how to mend it.
 */
char *mounts_become_host(const char *directory, const char *host);
