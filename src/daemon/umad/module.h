/* The devices with which programs send and receive MADs, and run a subnet manager. */
#pragma once

#include "daemon/model/module.h"

extern const struct module umad_module;
