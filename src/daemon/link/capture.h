/* --capture: a pcap file of every packet, as it leaves its port or comes in from the wire. */
#pragma once

#include "daemon/model/module.h"

extern const struct module capture_module;
