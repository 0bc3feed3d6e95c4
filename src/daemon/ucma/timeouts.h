/* rdma_cm's part in --fast-timeouts: the CM's messages, questions to the SA, and addresses. */
#pragma once

#include "daemon/link/link.h"

/* Tells the CMs of their messages that faults take. It keeps no state. */
extern const struct link_listener ucma_loss_listener;

void ucma_survey_timeouts(struct fabric *fabric, struct timeouts *timeouts);
