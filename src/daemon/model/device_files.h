/* Which character devices a host has, and what becomes of those that are open when it fails. */
#pragma once

#include "daemon/model/fabric.h"

/* Each device has an uverbsN, where N is its position. It is listed, but no driver serves it. */
#define UVERBS_NAME "uverbs%u"
enum {
	UVERBS_MAJOR = 231,
	UVERBS_FIRST_MINOR = 192,
	UVERBS_DRIVER_ABI = 1,
};

/* The N of a port's umadN and issmN: its place among all the ports of its host, from 0. */
unsigned int port_file_number(const struct port *port);
/*
 * The name of the driver's file for a port, to be freed; NULL if it has none. A file of the whole
 * host counts as that of its first port.
 */
char *device_file_name(const struct device_driver *driver, const struct port *port);
/* Answers a client's MSG_DEVICE. */
void device_files_serve(struct client *client, struct message *message);
/* Brings a host's open files in line with its state and that of its devices. */
void device_files_follow_host(struct host *host);
