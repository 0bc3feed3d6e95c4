/* What an adapter does with a packet before a QP's engine sees it. */
#pragma once

#include "daemon/adapter/objects/adapter.h"

/* The frame has reached its destination. engines_drain() must follow. */
void ingress_deliver(struct adapters *adapters, const struct frame *frame);
