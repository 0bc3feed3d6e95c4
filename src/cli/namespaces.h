/* Entering a host of a fabric that has --net own. */
#pragma once

/*
 * Moves this process, and so all that it starts, into the host's network, and gives it the host's
 * name, /sys and /etc/hosts. `host` is as the fabric spells it. The process must have one thread.
 * Returns NULL, or what went wrong and how to mend it.
 */
char *namespaces_enter(const char *host);
