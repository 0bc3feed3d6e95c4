/* Constants as the headers of verbs spell them. */
#pragma once

#include <infiniband/verbs.h>

const char *wc_status_name(enum ibv_wc_status status);
const char *async_event_name(enum ibv_event_type event);
const char *qp_state_name(enum ibv_qp_state state);
const char *migration_state_name(enum ibv_mig_state state);
const char *qp_type_name(enum ibv_qp_type type);
