/* The files that a host's programs see in /sys and /dev, kept in the fabric's directory. */
#pragma once

#include "daemon/model/module.h"

extern const struct module sysfs_module;

/* Answers a MSG_TREE. 0 or a negative errno. */
int tree_serve(struct fabric *fabric, const struct tree_request *request);
/* Makes the host's files, or brings them up to date. 0 or a negative errno. */
int tree_prepare(struct host *host, bool counters);
