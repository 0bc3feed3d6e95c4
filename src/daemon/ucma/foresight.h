/* Answers to what librdmacm will ask next: see ipc/foresight.h. */
#pragma once

#include "daemon/ucma/call.h"

/* The call is fetching this event. */
void ucma_foresee(const struct ucma_call *call, const struct ucma_event *event);
