#include <errno.h>

#include "daemon/control/private.h"
#include "daemon/hosts/stand_ins.h"
#include "daemon/hosts/wardens.h"
#include "daemon/model/clients.h"
#include "daemon/model/power.h"
#include "daemon/netlink/sockets.h"
#include "daemon/sysfs/tree.h"

static struct daemon *daemon_of(struct server *server)
{
	return container_of(server, struct daemon, server);
}

static bool attach(struct server *server, int socket, pid_t pid, struct message *message)
{
	struct fabric *fabric = daemon_of(server)->fabric;

	if (fabric)
		clients_accept(fabric, socket, pid, message);
	return fabric;
}

static bool prepare_tree(struct server *server, const struct tree_request *request, int *status)
{
	struct fabric *fabric = daemon_of(server)->fabric;

	if (fabric)
		*status = tree_serve(fabric, request);
	return fabric;
}

static bool stand_in(struct server *server, const struct stand_in_request *request)
{
	struct fabric *fabric = daemon_of(server)->fabric;

	if (fabric)
		stand_ins_add(fabric, request);
	return fabric;
}

static bool netlink(struct server *server, const char *name, int *socket)
{
	struct fabric *fabric = daemon_of(server)->fabric;
	struct host *host = fabric ? host_find(fabric, name) : NULL;

	*socket = host ? netlink_socket_new(host) : -ENODEV;
	return fabric;
}

static bool warden(struct server *server, int socket, const struct warden_offer *offer)
{
	struct fabric *fabric = daemon_of(server)->fabric;

	if (fabric)
		wardens_accept(fabric->wardens, socket, offer);
	return fabric;
}

static bool dispatch(struct server *server, struct request *request, const char *name,
		     json_t *arguments)
{
	struct fabric *fabric = daemon_of(server)->fabric;

	if (g_str_equal(name, "create")) {
		handle_create(daemon_of(server), request, arguments);
		return true;
	}
	if (!fabric)
		return false;
	MODULES_WITH(fabric, module, requests) {
		for (const struct request_type *type = module->requests; type->name; type++) {
			if (g_str_equal(type->name, name)) {
				type->handle(fabric, request, arguments);
				return true;
			}
		}
	}
	return false;
}

static void closed(struct server *server)
{
	lifetime_review(daemon_of(server)->lifetime);
}

static bool release_descriptor(void *server)
{
	return daemon_of(server)->fabric && fabric_release_descriptor(daemon_of(server)->fabric);
}

struct daemon *daemon_new(struct loop *loop, const struct module *const *modules)
{
	static const struct server_ops ops = { attach, prepare_tree, stand_in, netlink,
					       warden, dispatch,     closed,   release_descriptor };
	struct daemon *daemon = g_new(struct daemon, 1);

	*daemon = (struct daemon){ { loop, event_log_new(loop), &ops }, modules };
	daemon->lifetime = lifetime_new(daemon);
	return daemon;
}

/* Programs of a crashed host must not stay stopped. */
void daemon_end_fabric(struct daemon *daemon)
{
	if (daemon->fabric)
		fabric_power_off_crashed_hosts(daemon->fabric);
	requests_cancel(&daemon->server);
	g_clear_pointer(&daemon->fabric, fabric_free);
}

static void clients_changed(struct fabric *fabric)
{
	lifetime_review(fabric->daemon->lifetime);
}

const struct module control_module = {
	.requests =
		(const struct request_type[]){
			{ "join", handle_join },
			{ "enter", handle_enter },
			{ "leave", handle_leave },
			{ "status", handle_status },
			{ "host", handle_host },
			{ "topology", handle_topology },
			{ "events", handle_events },
			{ NULL },
		},
	.clients_changed = clients_changed,
};
