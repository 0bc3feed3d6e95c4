/* The constants that came with Linux 5.13. The build takes this header only for older ones. */
#pragma once
#pragma GCC system_header

#include_next <rdma/rdma_netlink.h>

#define RDMA_NLDEV_CMD_RES_CTX_GET 22
#define RDMA_NLDEV_CMD_RES_SRQ_GET 23
#define RDMA_NLDEV_ATTR_RES_CTX 86
#define RDMA_NLDEV_ATTR_RES_CTX_ENTRY 87
#define RDMA_NLDEV_ATTR_RES_SRQ 88
#define RDMA_NLDEV_ATTR_RES_SRQ_ENTRY 89
#define RDMA_NLDEV_ATTR_RES_SRQN 90
#define RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK 93
