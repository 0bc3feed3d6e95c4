/* Hosts as machines: every process of one, and its TCP sockets, share its fate. */
#pragma once

#include "daemon/model/module.h"

extern const struct module hosts_module;
