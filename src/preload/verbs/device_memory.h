/* Device memory. Its bytes come from buffers.h; the daemon only keeps the host's budget. */
#pragma once

#include "preload/verbs/context.h"

void set_device_memory_ops(struct verbs_context *verbs);
