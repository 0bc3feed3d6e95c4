#include "daemon/umad/module.h"

#include "daemon/umad/drivers.h"

/* All its state belongs to open files, so it has nothing to start or stop. */
const struct module umad_module = {
	.drivers = (const struct device_driver *const[]){ &umad_driver, &issm_driver, NULL },
};
