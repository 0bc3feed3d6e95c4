/*
 * A verb fails on an object whose public `handle` or `context` the program has changed, and the
 * object lives on: once it is put right, the same call succeeds.
 */
#include <fcntl.h>

#include "support/rig.h"

static struct ibv_context *context, *other_context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static char memory[64];

#define REFUSED(works)                                                                             \
	do {                                                                                       \
		errno = 0;                                                                         \
		assert_false(works);                                                               \
		assert_int_equal(errno, ENOENT);                                                   \
	} while (0)

/* `works` is an expression that makes the call, and is true if that succeeds. */
#define NEEDS_CONTEXT(object, works)                                                               \
	do {                                                                                       \
		(object)->context = other_context;                                                 \
		REFUSED(works);                                                                    \
		(object)->context = context;                                                       \
		assert_true(works);                                                                \
	} while (0)

#define NEEDS_INTACT(object, works)                                                                \
	do {                                                                                       \
		(object)->handle ^= 1;                                                             \
		REFUSED(works);                                                                    \
		(object)->handle ^= 1;                                                             \
		NEEDS_CONTEXT(object, works);                                                      \
	} while (0)

static struct ibv_cq *new_cq(void)
{
	return ibv_create_cq(context, 4, NULL, NULL, 0);
}

static void domains(void **state)
{
	struct ibv_parent_domain_init_attr attr = { .pd = ibv_alloc_pd(context) };
	struct ibv_cq_init_attr_ex cq_attr = { 4, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD };
	struct ibv_cq_ex *made;
	struct ibv_pd *parent;

	NEEDS_INTACT(attr.pd, parent = ibv_alloc_parent_domain(context, &attr));
	cq_attr.parent_domain = parent;
	NEEDS_INTACT(parent, made = ibv_create_cq_ex(context, &cq_attr));
	assert_int_equal(ibv_destroy_cq(ibv_cq_ex_to_cq(made)), 0);
	NEEDS_INTACT(parent, !ibv_dealloc_pd(parent));
	NEEDS_INTACT(attr.pd, !ibv_dealloc_pd(attr.pd));
}

static void regions_and_windows(void **state)
{
	struct ibv_sge sge = { (uintptr_t)memory, sizeof(memory) };
	struct ibv_mr *mr;
	struct ibv_mw *mw;

	NEEDS_INTACT(pd, mr = ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_ON_DEMAND));
	NEEDS_INTACT(mr, !ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, pd, NULL, 0, 0));
	NEEDS_INTACT(pd, !ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, pd, NULL, 0, 0));
	sge.lkey = mr->lkey;
	NEEDS_INTACT(pd, !ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &sge, 1));
	NEEDS_INTACT(mr, !ibv_dereg_mr(mr));
	NEEDS_INTACT(pd, mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	NEEDS_INTACT(mw, !ibv_dealloc_mw(mw));
}

static void device_memory(void **state)
{
	struct ibv_dm *dm = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ 64 });
	struct ibv_mr *mr;

	NEEDS_INTACT(dm, mr = ibv_reg_dm_mr(pd, dm, 0, 64, IBV_ACCESS_ZERO_BASED));
	assert_int_equal(ibv_dereg_mr(mr), 0);
	NEEDS_INTACT(dm, !ibv_free_dm(dm));
}

static void address_handles(void **state)
{
	struct ibv_ah_attr attr = own_address(context);
	struct ibv_ah *ah;

	NEEDS_INTACT(pd, ah = ibv_create_ah(pd, &attr));
	NEEDS_INTACT(ah, !ibv_destroy_ah(ah));
}

static void cqs(void **state)
{
	struct ibv_cq *made = new_cq();

	NEEDS_INTACT(made, !ibv_resize_cq(made, 100));
	NEEDS_INTACT(made, !ibv_destroy_cq(made));
}

static void srqs(void **state)
{
	struct ibv_srq_init_attr init = { .attr = { 4, 1 } };
	struct ibv_srq *srq;

	NEEDS_INTACT(pd, srq = ibv_create_srq(pd, &init));
	NEEDS_INTACT(srq, !ibv_modify_srq(srq, &init.attr, IBV_SRQ_LIMIT));
	NEEDS_INTACT(srq, !ibv_query_srq(srq, &init.attr));
	NEEDS_INTACT(srq, !ibv_destroy_srq(srq));
}

static bool can_create_qp(struct ibv_qp_init_attr *init)
{
	struct ibv_qp *qp = ibv_create_qp(pd, init);

	return qp && !ibv_destroy_qp(qp);
}

static void what_a_qp_is_made_of(void **state)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	struct ibv_qp_init_attr init = { NULL, cq, new_cq(), srq, { 4, 0, 1 }, IBV_QPT_RC };

	NEEDS_INTACT(pd, can_create_qp(&init));
	NEEDS_INTACT(init.send_cq, can_create_qp(&init));
	NEEDS_INTACT(init.recv_cq, can_create_qp(&init));
	NEEDS_INTACT(srq, can_create_qp(&init));
	assert_false(ibv_destroy_srq(srq) || ibv_destroy_cq(init.recv_cq));
}

static void qps(void **state)
{
	struct ibv_qp_init_attr init = { NULL, cq, cq, NULL, { 4, 4, 1, 1 }, IBV_QPT_UD };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };
	const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };
	struct ibv_qp *qp = ibv_create_qp(pd, &init);

	NEEDS_INTACT(qp, !ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	NEEDS_INTACT(qp, !ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	NEEDS_INTACT(qp, !ibv_attach_mcast(qp, &group, 0xc001));
	NEEDS_INTACT(qp, !ibv_detach_mcast(qp, &group, 0xc001));
	NEEDS_INTACT(qp, !ibv_destroy_qp(qp));
}

static struct ibv_xrcd *new_xrcd(void)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					   O_CREAT };

	return ibv_open_xrcd(context, &attr);
}

static void xrc_srqs(void **state)
{
	struct ibv_srq_init_attr_ex init = {
		.attr = { 4, 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = pd,
		.xrcd = new_xrcd(),
		.cq = cq,
	};
	struct ibv_srq *first, *second;

	NEEDS_CONTEXT(init.xrcd, first = ibv_create_srq_ex(context, &init));
	NEEDS_INTACT(cq, second = ibv_create_srq_ex(context, &init));
	assert_false(ibv_destroy_srq(first) || ibv_destroy_srq(second));
	NEEDS_CONTEXT(init.xrcd, !ibv_close_xrcd(init.xrcd));
}

static void xrc_qps(void **state)
{
	struct ibv_xrcd *xrcd = new_xrcd();
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = xrcd };
	struct ibv_qp_open_attr attr = { IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						 IBV_QP_OPEN_ATTR_TYPE,
					 .xrcd = xrcd, .qp_type = IBV_QPT_XRC_RECV };
	struct ibv_qp *made, *opened;

	NEEDS_CONTEXT(xrcd, made = ibv_create_qp_ex(context, &init));
	attr.qp_num = made->qp_num;
	NEEDS_CONTEXT(xrcd, opened = ibv_open_qp(context, &attr));
	NEEDS_INTACT(opened, !ibv_destroy_qp(opened));
	assert_false(ibv_destroy_qp(made) || ibv_close_xrcd(xrcd));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(domains),
		cmocka_unit_test(regions_and_windows),
		cmocka_unit_test(device_memory),
		cmocka_unit_test(address_handles),
		cmocka_unit_test(cqs),
		cmocka_unit_test(srqs),
		cmocka_unit_test(what_a_qp_is_made_of),
		cmocka_unit_test(qps),
		cmocka_unit_test(xrc_srqs),
		cmocka_unit_test(xrc_qps),
	};

	context = open_device();
	other_context = open_device();
	pd = ibv_alloc_pd(context);
	cq = new_cq();
	return cmocka_run_group_tests(tests, NULL, NULL) || ibv_destroy_cq(cq) ||
	       ibv_dealloc_pd(pd) || ibv_close_device(context) || ibv_close_device(other_context);
}
