#pragma once

#include "daemon/model/fabric.h"

extern const struct device_driver umad_driver;
extern const struct device_driver issm_driver;
