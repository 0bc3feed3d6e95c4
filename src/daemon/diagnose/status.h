/* A process's QPs and CQs in `weft status`. */
#pragma once

#include "daemon/core/client.h"

void status_add_queues(struct client *client, json_t *status);
