/*
 * The constants of rdma-core 44 that version 33 lacks. The build takes this header only for a
 * version before 44. Members of structs cannot be added: see cmake/older_systems.cmake.
 */
#pragma once
#pragma GCC system_header

#include_next <infiniband/verbs.h>

#define IBV_PORT_LINK_SPEED_NDR_SUP (1 << 10)
#define IBV_QP_EX_WITH_ATOMIC_WRITE (1 << 12)
#define IBV_WC_ATOMIC_WRITE 9
#define IBV_WR_ATOMIC_WRITE 15

#ifdef VERBS_LACK_FORK_STATUS
enum ibv_fork_status {
	IBV_FORK_UNNEEDED = 2
};
#endif
