#include "daemon/control/private.h"
#include "daemon/hosts/net/module.h"
#include "daemon/sysfs/tree.h"

/* With --net own: makes the files of "host", and answers with its network namespace. */
void handle_enter(struct fabric *fabric, struct request *request, json_t *arguments)
{
	const char *name = json_string_value(json_object_get(arguments, "host"));
	struct host *host = name ? host_find(fabric, name) : NULL;

	if (!host || !fabric->options.own_network) {
		request_fail(request, "fabric %s has no such host with a network of its own",
			     fabric->name);
		return;
	}

	int result = tree_prepare(host, false) ?: net_open_namespace(host);

	if (result < 0)
		request_fail(request, "cannot prepare %s in %s: %s", host->name, fabric->directory,
			     g_strerror(-result));
	else
		request_reply_with_fd(request, result);
}
