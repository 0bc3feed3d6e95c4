/* The built-in profiles. None has been compared with a real adapter. */
#include <errno.h>

#include "ipc/limits.h"
#include "profile/profile.h"

enum {
	ODP_MESSAGES = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV,
	ODP_RDMA = IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ,
	ODP_ALL = ODP_MESSAGES | ODP_RDMA | IBV_ODP_SUPPORT_ATOMIC,
};

/* The specification's errors, and every leniency that stock programs are known to lean on. */
static const struct profile weft = {
	.name = "weft",
	.identity = {
		.device_prefix = "weft",
		.firmware = "1.0.0",
		.board_id = "weft",
		.model = "weft",
	},
	.limits = {
		.qp = LIMIT_QP,
		.qp_wr = LIMIT_QP_WR,
		.sge = LIMIT_SGE,
		.read_sge = LIMIT_SGE,
		.inline_data = LIMIT_INLINE,
		.cq = LIMIT_CQ,
		.cqe = LIMIT_CQE,
		.mr = LIMIT_MR,
		.mr_size = LIMIT_MR_SIZE,
		.mw = LIMIT_MW,
		.pd = LIMIT_PD,
		.ah = LIMIT_AH,
		.srq = LIMIT_SRQ,
		.srq_wr = LIMIT_SRQ_WR,
		.srq_sge = LIMIT_SGE,
		.responder_rd_atomic = LIMIT_RD_ATOMIC,
		.initiator_rd_atomic = LIMIT_RD_ATOMIC,
		.mcast_groups = LIMIT_MCAST_GROUPS,
		.mcast_qps = LIMIT_MCAST_QPS,
		.device_memory = LIMIT_DEVICE_MEMORY,
		.message = LIMIT_MESSAGE,
		.completion_vectors = 4,
	},
	.features = {
		.flags = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
			 IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_CURR_QP_STATE_MOD |
			 IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
			 IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW |
			 IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS |
			 IBV_DEVICE_XRC | IBV_DEVICE_AUTO_PATH_MIG,
		.odp = { IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
			 { ODP_ALL, ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE, ODP_MESSAGES } },
		.xrc_odp = ODP_ALL,
		.atomics = true,
		.timestamps = true,
	},
	.behaviour = {
		.rounds_queues_up = true,
		.least_inline = 64,
		.refused_send_error = EINVAL,
		.event_for_old_entries = true,
		.waits = true,
	},
};

/*
 * A ConnectX-5. The figures are those of the `ibv_devinfo -v` in openucx/ucx issue 9830 and in
 * martins3.github.io's notes on RDMA tools. Counts that are above weft's own stay at weft's.
 */
static void describe_connectx(struct profile *profile)
{
	profile->identity = (struct profile_identity){
		.device_prefix = "mlx5_",
		.firmware = "16.27.1016",
		.board_id = "MT_0000000080",
		.model = "MT4119",
		.vendor_id = 0x02c9,
		.part_id = 4119,
	};
	profile->limits.sge = profile->limits.read_sge = 30;
	profile->limits.srq_wr = 32767;
	profile->limits.srq_sge = 31;
	profile->limits.mcast_qps = 240;
	profile->limits.device_memory = 128 << 10;
	profile->limits.message = 1 << 30;
	profile->limits.completion_vectors = 8;
	profile->features.flags &= ~(IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_CURR_QP_STATE_MOD);
	profile->features.odp.per_transport_caps.rc_odp_caps = ODP_MESSAGES | ODP_RDMA;
	profile->features.odp.per_transport_caps.uc_odp_caps = 0;
	profile->features.odp.per_transport_caps.ud_odp_caps = IBV_ODP_SUPPORT_SEND;
	profile->features.xrc_odp = IBV_ODP_SUPPORT_SEND | ODP_RDMA | IBV_ODP_SUPPORT_SRQ_RECV;
}

/*
 * From _sq_overhead(), mlx5_calc_send_wqe() and mlx5_calc_sq_size() in rdma-core's providers/mlx5.
 *
 * The longest WQE is the firmware's to say. Aya Levin's patch to mlx5e of February 2022, which
 * reads max_wqe_sz_sq, gives 16 blocks for all firmware until then. In linux-rdma/perftest's pull
 * request 176, a ConnectX-4 Lx takes a SEND with 1,004 bytes inline and no more, which agrees.
 */
static const struct wqe_layout connectx_wqe = {
	.block = 64,
	.send_header = 16,
	.rdma_header = 32,
	.atomic_header = 48,
	.window_header = 192,
	.datagram_header = 48,
	.xrc_header = 16,
	.most_bytes = 1024,
};

/* The functions that are named are in rdma-core's providers/mlx5, or else in Linux. */
static void behave_as_connectx(struct profile_behaviour *behaviour)
{
	behaviour->least_inline = 0;
	behaviour->wqe = connectx_wqe;

	/* _mlx5_post_send() compares num_sge first, with a limit that is -1 until RTS. */
	behaviour->refused_send_error = ENOMEM;
	behaviour->inline_counts_sges = true;
	/* set_data_ptr_seg_atomic(). */
	behaviour->atomics_take_8_bytes = true;

	/* handle_good_req(), and the cases for errors in mlx5_parse_cqe(). */
	behaviour->undefined_fields = UNDEFINED_UNTOUCHED;
	/*
	 * The table in the README of the rdma_fault library, measured on a ConnectX-5 and a 6.
	 * openucx/ucx issue 6669 and ofiwg/libfabric issue 4283 show the first and the third too.
	 */
	behaviour->vendor_errors[IBV_WC_RETRY_EXC_ERR] = 0x81;
	behaviour->vendor_errors[IBV_WC_RNR_RETRY_EXC_ERR] = 0x87;
	behaviour->vendor_errors[IBV_WC_REM_ACCESS_ERR] = 0x88;
	behaviour->vendor_errors[IBV_WC_REM_INV_REQ_ERR] = 0x8a;
	behaviour->vendor_errors[IBV_WC_WR_FLUSH_ERR] = 0xf5;

	/* ib_uverbs_reg_mr(), ib_umem_get(), and writable_file_mapping_allowed() in mm/gup.c. */
	behaviour->iova_keeps_page_offset = true;
	behaviour->regions_need_pages = true;
	behaviour->refuses_disk_pages = true;

	/* __mlx5_ib_modify_qp() stores them in their fields unchecked. */
	behaviour->truncates_retry_counts = true;
	/*
	 * RAMCloud's notes on Mellanox timeouts measure a floor of about 500 ms, and about 4 s for
	 * 7 retries. NVIDIA's manual on adaptive retransmission gives the total as the timeout
	 * times the retry count.
	 */
	behaviour->least_timeout = 16;
	behaviour->doubles_timeouts = true;
	behaviour->retry_count_is_timeouts = true;
	/* _ib_modify_qp() takes an alternate path only on InfiniBand. */
	behaviour->refuses_roce_migration = true;

	/* update_gid() adds an entry for each type that the port has, in the order of the types. */
	behaviour->has_v1_gids = true;
	/* ib_resolve_unicast_gid_dmac() asks the IP stack for the neighbour. */
	behaviour->resolves_destinations = true;

	/* ib_safe_file_access(), which ucma_write() asks. */
	behaviour->cm_checks_opener = true;
}

static void make_connectx(struct profile *profile)
{
	describe_connectx(profile);
	behave_as_connectx(&profile->behaviour);
}

/* The specification sets no least size, so these are only small. */
static void make_strict(struct profile *profile)
{
	profile->limits = (struct profile_limits){
		.qp = 1024,
		.qp_wr = 4096,
		.sge = 8,
		.read_sge = 1,
		.inline_data = 64,
		.cq = 1024,
		.cqe = 16383,
		.mr = 4096,
		.mr_size = UINT64_C(1) << 32,
		.mw = 1024,
		.pd = 256,
		.ah = 1024,
		.srq = 64,
		.srq_wr = 4096,
		.srq_sge = 1,
		.responder_rd_atomic = LIMIT_RD_ATOMIC,
		.initiator_rd_atomic = LIMIT_RD_ATOMIC,
		.mcast_groups = 16,
		.mcast_qps = 8,
		.message = 1 << 30,
		.completion_vectors = 1,
	};
	profile->behaviour = (struct profile_behaviour){
		.refused_send_error = EINVAL,
		.inline_counts_sges = true,
		.undefined_fields = UNDEFINED_POISONED,
		.iova_keeps_page_offset = true,
		.regions_need_pages = true,
		.refuses_disk_pages = true,
		.refuses_roce_migration = true,
		.cm_checks_opener = true,
	};
}

const struct profile *profile_default(void)
{
	return &weft;
}

bool profile_by_name(const char *name, struct profile *profile)
{
	static const struct {
		const char *name;
		void (*change)(struct profile *profile); /* from the default */
	} profiles[] = { { "weft" }, { "connectx", make_connectx }, { "strict", make_strict } };

	for (size_t i = 0; i < G_N_ELEMENTS(profiles); i++) {
		if (g_ascii_strcasecmp(name, profiles[i].name))
			continue;
		*profile = weft;
		g_strlcpy(profile->name, profiles[i].name, sizeof(profile->name));
		if (profiles[i].change)
			profiles[i].change(profile);
		return true;
	}
	return false;
}

static bool lists(const struct profile_identity *identity, const char *name)
{
	for (unsigned int i = 0; i < PROFILE_DEVICE_NAMES; i++)
		if (g_str_equal(identity->device_names[i], name))
			return true;
	return false;
}

char *profile_device_name(const struct profile *profile, unsigned int index)
{
	const struct profile_identity *identity = &profile->identity;
	unsigned int listed = 0;

	while (listed < PROFILE_DEVICE_NAMES && *identity->device_names[listed])
		listed++;
	if (index < listed)
		return g_strdup(identity->device_names[index]);
	index -= listed;
	for (unsigned int number = 0;; number++) {
		g_autofree char *name = g_strdup_printf("%s%u", identity->device_prefix, number);

		if (!lists(identity, name) && !index--)
			return g_steal_pointer(&name);
	}
}
