/*
 * Address resolution. No ARP packet is sent, but the outcome is ARP's: a neighbour must be
 * reachable and running, unless it has answered lately.
 */
#pragma once

#include "daemon/ucma/call.h"

int ucma_resolve_ip(const struct ucma_call *call);
int ucma_resolve_address(const struct ucma_call *call);
/* Notes the timeout of the id's resolution, if that is under way. */
void ucma_survey_resolving(struct ucma_id *id, struct timeouts *timeouts);
