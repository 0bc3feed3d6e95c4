/* The daemon as a whole: a server, the one fabric that it serves, and what keeps that alive. */
#pragma once

#include "daemon/model/module.h"

/* The requests that are about the fabric as a whole. */
extern const struct module control_module;

struct daemon {
	struct server server;
	const struct module *const *modules;
	struct fabric *fabric; /* NULL until the request "create" */
	struct lifetime *lifetime;
};

/* `modules` ends with NULL. The daemon calls loop_quit() when nobody needs it any more. */
struct daemon *daemon_new(struct loop *loop, const struct module *const *modules);
/* Ends the fabric, with its clients and requests. */
void daemon_end_fabric(struct daemon *daemon);
