#include "daemon/model/device_files.h"

#include <errno.h>

#include "daemon/model/module.h"

char *device_file_name(const struct device_driver *driver, const struct host *host,
		       unsigned int index)
{
	const struct device *device = host_device(host);

	if (driver->infiniband_only && fabric_is_roce(host->fabric))
		return NULL;
	if (!driver->per_port)
		return index ? NULL : g_strdup(driver->name);
	return !device->removed && device_port(device, index + 1)
		       ? g_strdup_printf("%s%u", driver->name, index)
		       : NULL;
}

/* False if the driver has no file of that name. */
static bool open_with(struct client *client, uint32_t user, const struct device_driver *driver,
		      const char *wanted)
{
	struct device_file file = { driver, client->host, .pid = client->pid,
				    .opener = { client->id, user } };

	for (unsigned int index = 0;; index++) {
		g_autofree char *name = device_file_name(driver, client->host, index);

		if (!name)
			return false;
		if (!g_str_equal(name, wanted))
			continue;
		if (client->guest && !driver->open_to_guests) {
			client_reply(client, -EACCES, NULL, 0, NULL, 0);
			return true;
		}
		if (driver->per_port)
			file.port = device_port(host_device(client->host), index + 1);
		device_files_open(&client->host->fabric->device_files, client, &file,
				  driver->minor + index);
		return true;
	}
}

static void serve_open(struct client *client, const struct device_request *request, size_t length)
{
	g_autofree char *name = g_strndup((const char *)request->data, length);

	MODULES_WITH(client->host->fabric, module, drivers)
		for (const struct device_driver *const *driver = module->drivers; *driver; driver++)
			if (open_with(client, request->user, *driver, name))
				return;
	client_reply(client, -ENOENT, NULL, 0, NULL, 0);
}

void device_files_serve(struct client *client, struct message *message)
{
	const struct device_request *request = (const void *)message->body;
	const struct device *device = host_device(client->host);

	if (message->length < sizeof(*request))
		client_fail(client, "its call on a device is too short");
	else if (request->operation == DEVICE_OPEN)
		serve_open(client, request, message->length - sizeof(*request));
	else if (request->operation == DEVICE_GET_INDEX)
		client_reply(client, device->removed ? -ENODEV : (int)device->generation, NULL, 0,
			     NULL, 0);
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
