#include "daemon/hosts/stand_ins.h"

#include <netinet/in.h>
#include <unistd.h>

#include "daemon/core/descriptors.h"
#include "daemon/model/addresses.h"

static bool set_option(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

void stand_ins_keep(struct host *host, int fd)
{
	if (host && host->state != HOST_RUNNING && fd >= 0 && descriptors_plentiful())
		g_queue_push_tail(&host->stand_ins, GINT_TO_POINTER(fd));
	else
		close(fd);
}

void stand_ins_add(struct fabric *fabric, const struct stand_in_request *request)
{
	const struct port *port = port_at_address(fabric, request->address);
	struct host *host = port ? port->device->host : NULL;
	struct sockaddr_in address = { AF_INET, htons(request->port), { htonl(request->address) } };

	if (!host || host->state == HOST_RUNNING || !address.sin_port ||
	    fabric->options.own_network)
		return;

	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
	    set_option(fd, IPPROTO_IP, IP_MINTTL, SILENT_TTL) &&
	    !bind(fd, (struct sockaddr *)&address, sizeof(address)) && !listen(fd, 0))
		stand_ins_keep(host, fd);
	else
		close(fd);
}

static bool remove_oldest(struct host *host)
{
	if (!host->stand_ins.length)
		return false;
	close(GPOINTER_TO_INT(g_queue_pop_head(&host->stand_ins)));
	return true;
}

void stand_ins_remove(struct host *host)
{
	while (remove_oldest(host))
		continue;
}

bool stand_ins_release_one(struct fabric *fabric)
{
	for (unsigned int i = 0; i < fabric->host_count; i++)
		if (remove_oldest(&fabric->hosts[i]))
			return true;
	return false;
}
