/*
 * /dev/infiniband/issmN: whoever holds it open has the port's IsSM bit. The descriptor is a socket
 * to the daemon, so the bit goes when the process does, however it ends.
 */
#include "daemon/umad/drivers.h"

/* While another file holds the port, this one waits in its issm_waiters. */
static int issm_open(struct device_call *call)
{
	struct device_file *file = call->file;

	device_file_set_ready(file, false);
	g_queue_remove(&file->port->issm_waiters, file);
	if (file->port->subnet->capabilities & IBV_PORT_SM) {
		g_queue_push_tail(&file->port->issm_waiters, file);
		return DEVICE_WAIT;
	}
	subnet_port_set_is_sm(file->port->subnet, true);
	return 0;
}

static void issm_close(struct device_file *file)
{
	if (g_queue_remove(&file->port->issm_waiters, file))
		return;
	subnet_port_set_is_sm(file->port->subnet, false);
	for (const GList *link = file->port->issm_waiters.head; link; link = link->next)
		device_file_set_ready(link->data, true);
}

const struct device_driver issm_driver = {
	.name = "issm",
	.per_port = true,
	.infiniband_only = true,
	.major = 231,
	.minor = 64,
	.abi_version = 5,
	.open = issm_open,
	.close = issm_close,
};
