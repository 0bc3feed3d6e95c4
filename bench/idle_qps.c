/*
 * Preloaded into perftest, whose latency tests have one QP: gives that QP $IDLE_QPS neighbours on
 * its CQs, each in RTS and connected to itself, with a receive posted.
 */
#include <dlfcn.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#define EXPORT __attribute__((visibility("default")))
#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static struct ibv_qp **idle;
static long count;

static void connect_to_itself(struct ibv_qp *qp, uint16_t lid)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = { .port_num = 1,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = qp->qp_num,
				    .ah_attr = { .dlid = lid, .port_num = 1 } };
	struct ibv_recv_wr *bad;

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]))
			errx(1, "cannot connect an idle QP");
	if (ibv_post_recv(qp, &(struct ibv_recv_wr){ 0 }, &bad))
		errx(1, "cannot post to an idle QP");
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_port_attr port;

	count = strtol(getenv("IDLE_QPS") ?: "0", NULL, 10);
	idle = calloc(count, sizeof(*idle));
	if (!idle || ibv_query_port(pd->context, 1, &port))
		errx(1, "cannot make idle QPs");
	for (long i = 0; i < count; i++) {
		struct ibv_qp_init_attr small = *attr;

		small.cap = (struct ibv_qp_cap){ 4, 4, 1, 1 };
		idle[i] = NEXT(ibv_create_qp)(pd, &small);
		if (!idle[i])
			err(1, "idle QP %ld", i);
		connect_to_itself(idle[i], port.lid);
	}
	return NEXT(ibv_create_qp)(pd, attr);
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	while (count)
		NEXT(ibv_destroy_qp)(idle[--count]);
	return NEXT(ibv_destroy_qp)(qp);
}
