/* --wire: the default host has a real address, and exchanges RoCEv2 packets on UDP port 4791. */
#pragma once

#include "daemon/model/module.h"

extern const struct module wire_module;
