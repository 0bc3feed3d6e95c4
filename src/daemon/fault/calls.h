/* The fault `fail`, which makes a verb return an error. These are hooks of struct module. */
#pragma once

#include "daemon/model/module.h"

int faults_fail_call(const struct client *client, const struct device *device, const char *verb);
bool faults_watch_fast_calls(const struct host *host);
