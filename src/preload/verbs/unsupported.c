/* Verbs for what the device lacks. Those reached through the context's table need nothing here. */
#include "preload/objects/process.h"

EXPORT struct ibv_context *ibv_import_device(int cmd_fd)
{
	return fail_with(EOPNOTSUPP, NULL);
}

EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t handle)
{
	return fail_with(EOPNOTSUPP, NULL);
}

EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t handle)
{
	return fail_with(EOPNOTSUPP, NULL);
}

EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t handle)
{
	return fail_with(EOPNOTSUPP, NULL);
}

EXPORT void ibv_unimport_pd(struct ibv_pd *pd)
{
}

EXPORT void ibv_unimport_mr(struct ibv_mr *mr)
{
}

EXPORT void ibv_unimport_dm(struct ibv_dm *dm)
{
}

EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
					uint64_t iova, int fd, int access)
{
	return fail_with(EOPNOTSUPP, NULL);
}

EXPORT int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return verb_result(EOPNOTSUPP);
}

EXPORT int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return verb_result(EOPNOTSUPP);
}

EXPORT int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
				       uint8_t mac[ETHERNET_LL_SIZE], uint16_t *vlan)
{
	return -verb_result(EOPNOTSUPP);
}
