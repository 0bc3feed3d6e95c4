#include "daemon/model/device_files.h"

#include <errno.h>

#include "daemon/model/module.h"

unsigned int port_file_number(const struct port *port)
{
	unsigned int number = port->number - 1;

	for (const struct device *device = port->device->host->devices; device < port->device;
	     device++)
		number += device->port_count;
	return number;
}

char *device_file_name(const struct device_driver *driver, const struct port *port)
{
	if (driver->infiniband_only && fabric_is_roce(port->device->host->fabric))
		return NULL;
	if (!driver->per_port)
		return port_file_number(port) ? NULL : g_strdup(driver->name);
	return port->device->removed
		       ? NULL
		       : g_strdup_printf("%s%u", driver->name, port_file_number(port));
}

/* False if the driver has no file of that name. */
static bool open_with(struct client *client, const struct device_request *request,
		      const struct device_driver *driver, const char *wanted)
{
	struct device_file file = { driver, client->host, .pid = client->pid,
				    .opener = { client->id, request->user },
				    .first_of_program = request->length };

	HOST_PORTS_FOREACH(client->host, port) {
		g_autofree char *name = device_file_name(driver, port);

		if (g_strcmp0(name, wanted))
			continue;
		if (client->guest && !driver->open_to_guests) {
			client_reply(client, -EACCES, NULL, 0, NULL, 0);
			return true;
		}
		if (driver->per_port)
			file.port = port;
		device_files_open(&client->host->fabric->device_files, client, &file,
				  driver->minor + port_file_number(port));
		return true;
	}
	return false;
}

static void serve_open(struct client *client, const struct device_request *request, size_t length)
{
	g_autofree char *name = g_strndup((const char *)request->data, length);

	MODULES_WITH(client->host->fabric, module, drivers)
		for (const struct device_driver *const *driver = module->drivers; *driver; driver++)
			if (open_with(client, request, *driver, name))
				return;
	client_reply(client, -ENOENT, NULL, 0, NULL, 0);
}

static void serve_list(struct client *client)
{
	struct device_listing listings[HOST_MAX_PORTS] = { 0 };
	struct device_listing *next = listings;

	HOST_DEVICES_FOREACH(client->host, device) {
		if (device->removed)
			continue;
		g_strlcpy(next->name, device->name, sizeof(next->name));
		next->guid = device->node->info->guid;
		next->index = device_index(device);
		next->position = device->position;
		next++->port_count = device->port_count;
	}
	client_reply(client, (int)(next - listings), listings, (next - listings) * sizeof(*next),
		     NULL, 0);
}

void device_files_serve(struct client *client, struct message *message)
{
	const struct device_request *request = (const void *)message->body;

	if (message->length < sizeof(*request)) {
		client_fail(client, "its call on a device is too short");
		return;
	}
	client->site = request->site;
	memcpy(client->observers, request->observers, sizeof(client->observers));
	if (request->operation == DEVICE_OPEN)
		serve_open(client, request, message->length - sizeof(*request));
	else if (request->operation == DEVICE_LIST)
		serve_list(client);
	else
		device_files_call(&client->host->fabric->device_files, client, message);
}

void device_files_follow_host(struct host *host)
{
	g_autoptr(GList) files = device_files_list(&host->fabric->device_files);

	for (GList *link = files; link; link = link->next) {
		struct device_file *file = link->data;
		bool removed = file->port && file->port->device->removed;

		if (file->host != host)
			continue;
		if (host->state == HOST_OFF || (removed && host->state == HOST_RUNNING))
			device_file_close(file);
		else
			device_file_set_frozen(file, host->state == HOST_CRASHED);
	}
}
