#include "daemon/adapter/objects/names.h"

#include <glib.h>

#define NAME(constant) [constant] = #constant
#define LOOK_UP(names, index)                                                                      \
	((size_t)(index) < G_N_ELEMENTS(names) && (names)[index] ? (names)[index] : "unknown")

const char *wc_status_name(enum ibv_wc_status status)
{
	static const char *const names[] = {
		NAME(IBV_WC_SUCCESS),		NAME(IBV_WC_LOC_LEN_ERR),
		NAME(IBV_WC_LOC_QP_OP_ERR),	NAME(IBV_WC_LOC_PROT_ERR),
		NAME(IBV_WC_WR_FLUSH_ERR),	NAME(IBV_WC_MW_BIND_ERR),
		NAME(IBV_WC_BAD_RESP_ERR),	NAME(IBV_WC_LOC_ACCESS_ERR),
		NAME(IBV_WC_REM_INV_REQ_ERR),	NAME(IBV_WC_REM_ACCESS_ERR),
		NAME(IBV_WC_REM_OP_ERR),	NAME(IBV_WC_RETRY_EXC_ERR),
		NAME(IBV_WC_RNR_RETRY_EXC_ERR),
	};

	return LOOK_UP(names, status);
}

const char *async_event_name(enum ibv_event_type event)
{
	static const char *const names[] = {
		NAME(IBV_EVENT_CQ_ERR),
		NAME(IBV_EVENT_QP_FATAL),
		NAME(IBV_EVENT_QP_REQ_ERR),
		NAME(IBV_EVENT_QP_ACCESS_ERR),
		NAME(IBV_EVENT_COMM_EST),
		NAME(IBV_EVENT_SQ_DRAINED),
		NAME(IBV_EVENT_PATH_MIG),
		NAME(IBV_EVENT_PATH_MIG_ERR),
		NAME(IBV_EVENT_DEVICE_FATAL),
		NAME(IBV_EVENT_PORT_ACTIVE),
		NAME(IBV_EVENT_PORT_ERR),
		NAME(IBV_EVENT_LID_CHANGE),
		NAME(IBV_EVENT_PKEY_CHANGE),
		NAME(IBV_EVENT_SM_CHANGE),
		NAME(IBV_EVENT_SRQ_LIMIT_REACHED),
		NAME(IBV_EVENT_QP_LAST_WQE_REACHED),
		NAME(IBV_EVENT_CLIENT_REREGISTER),
		NAME(IBV_EVENT_GID_CHANGE),
	};

	return LOOK_UP(names, event);
}

const char *qp_state_name(enum ibv_qp_state state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return LOOK_UP(names, state);
}

const char *migration_state_name(enum ibv_mig_state state)
{
	static const char *const names[] = { "MIGRATED", "REARM", "ARMED" };

	return LOOK_UP(names, state);
}

const char *qp_type_name(enum ibv_qp_type type)
{
	static const char *const names[] = {
		[IBV_QPT_RC] = "RC",
		[IBV_QPT_UC] = "UC",
		[IBV_QPT_UD] = "UD",
		[IBV_QPT_XRC_SEND] = "XRC_SEND",
		[IBV_QPT_XRC_RECV] = "XRC_RECV",
	};

	return LOOK_UP(names, type);
}
