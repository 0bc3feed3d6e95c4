/* Which character devices a host has, and what becomes of those that are open when it fails. */
#pragma once

#include "daemon/model/fabric.h"

/* The name of the driver's file number `index` on a host, to be freed; NULL past the last. */
char *device_file_name(const struct device_driver *driver, const struct host *host,
		       unsigned int index);
/* Answers a client's MSG_DEVICE. */
void device_files_serve(struct client *client, struct message *message);
/* Brings a host's open files in line with its state and that of its devices. */
void device_files_follow_host(struct host *host);
