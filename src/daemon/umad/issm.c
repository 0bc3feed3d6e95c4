/*
 * /dev/infiniband/issmN: whoever holds it open has the port's IsSM bit. The descriptor is a socket
 * to the daemon, so the bit goes when the process does, however it ends.
 */
#include "daemon/device.h"

/* Files whose open() waits for a port's holder to close. */
static GQueue waiting;

static int issm_open(struct device_call *call)
{
	struct device_file *file = call->file;

	device_set_ready(file, false);
	g_queue_remove(&waiting, file);
	if (file->port->capabilities & IBV_PORT_SM) {
		g_queue_push_tail(&waiting, file);
		return DEVICE_WAIT;
	}
	subnet_port_set_is_sm(file->port, true);
	return 0;
}

static void issm_close(struct device_file *file)
{
	if (g_queue_remove(&waiting, file))
		return;
	subnet_port_set_is_sm(file->port, false);
	for (const GList *link = waiting.head; link; link = link->next)
		if (((struct device_file *)link->data)->port == file->port)
			device_set_ready(link->data, true);
}

DEVICE_DRIVER(issm, .per_port = true, .infiniband_only = true, .major = 231, .minor = 64,
	      .open = issm_open, .close = issm_close);
