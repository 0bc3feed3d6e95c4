/*
 * A profile is the kind of adapter that a fabric's hosts have: its names, its limits, and a switch
 * for each behaviour in which adapters differ. No code asks which vendor it is. The values are in
 * profile/, and the library reads them from the fabric's shared page, so there is no pointer here.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum {
	PROFILE_TEXT_SIZE = 64, /* of a name or a version, with the NUL */
	PROFILE_DEVICE_NAMES = 32,
};

struct profile_identity {
	/* A host's first devices have the names that are listed, and the rest this and a number. */
	char device_prefix[PROFILE_TEXT_SIZE];
	char device_names[PROFILE_DEVICE_NAMES][PROFILE_TEXT_SIZE];
	char firmware[PROFILE_TEXT_SIZE];
	char board_id[PROFILE_TEXT_SIZE];
	char model[PROFILE_TEXT_SIZE]; /* `hca_type` in sysfs */
	uint32_t vendor_id;	       /* 0 leaves both ids to the topology */
	uint32_t part_id;
	uint32_t hardware_version;
};

/* None is above its constant in ipc/limits.h. Counts are per device, and 0 means no such feature.
 */
struct profile_limits {
	uint64_t qp;
	uint64_t qp_wr;
	uint64_t sge;
	uint64_t read_sge;
	uint64_t inline_data;
	uint64_t cq;
	uint64_t cqe;
	uint64_t mr;
	uint64_t mr_size;
	uint64_t mw;
	uint64_t pd;
	uint64_t ah;
	uint64_t srq;
	uint64_t srq_wr;
	uint64_t srq_sge;
	uint64_t responder_rd_atomic;
	uint64_t initiator_rd_atomic;
	uint64_t mcast_groups;
	uint64_t mcast_qps;
	uint64_t device_memory;
	uint64_t message;
	uint64_t completion_vectors;
};

struct profile_features {
	uint32_t flags; /* of enum ibv_device_cap_flags */
	struct ibv_odp_caps odp;
	uint32_t xrc_odp;
	bool atomics;
	bool timestamps;
};

/*
 * For adapters whose send queue is a number of bytes, so that its depth, its gather lists and its
 * inline data limit each other. A WQE is a header, and then 16 bytes for each SGE or the inline
 * data after a word of 4 bytes, in whole blocks. The header is the longest that the QP's operations
 * need, plus that of its type.
 */
struct wqe_layout {
	uint32_t block; /* 0 if there is no such layout */
	uint32_t send_header;
	uint32_t rdma_header;
	uint32_t atomic_header;
	uint32_t window_header;
	uint32_t datagram_header;
	uint32_t xrc_header;
	uint32_t most_bytes;
};

/* What a poll does with the fields of a completion that the specification leaves undefined. */
enum undefined_fields {
	UNDEFINED_FILLED,
	UNDEFINED_UNTOUCHED,
	UNDEFINED_POISONED,
};

struct profile_behaviour {
	/* Queues. */
	bool rounds_queues_up; /* else a queue holds just what was asked for */
	uint32_t least_inline; /* a QP has room for this much, asked for or not */
	struct wqe_layout wqe;

	/* Posting. */
	int refused_send_error;	   /* for too many SGEs, and ibv_post_send() before RTS */
	bool inline_counts_sges;   /* else inline data may come in any number of pieces */
	bool atomics_take_8_bytes; /* ibv_post_send() ignores the length of an atomic's SGE */

	/* Completions. */
	bool event_for_old_entries; /* when a CQ that holds some is armed */
	enum undefined_fields undefined_fields;
	/* By status, unless every field is filled. 0 stands for weft's own number of the cause. */
	uint8_t vendor_errors[IBV_WC_GENERAL_ERR + 1];

	/* Regions. */
	bool iova_keeps_page_offset;
	bool regions_need_pages;
	bool refuses_disk_pages; /* those of a shared mapping, for writing */

	/* The transport. */
	bool truncates_retry_counts; /* to their three bits; else more than 7 is an error */
	uint8_t least_timeout; /* a smaller `timeout` of a QP counts as this, unless it is 0 */
	bool doubles_timeouts;
	bool retry_count_is_timeouts; /* else there is one timeout more than `retry_cnt` */
	bool refuses_roce_migration;

	/* RoCE. */
	bool has_v1_gids;	    /* each address is in the GID table twice, v1 and then v2 */
	bool resolves_destinations; /* an address vector needs a neighbour that answers */

	/* rdma_cm takes commands only from the process and the user that opened the file. */
	bool cm_checks_opener;

	/* weft's own: it waits for a receive, for a listener, and for a peer that is still in INIT.
	 */
	bool waits;
};

struct profile {
	char name[PROFILE_TEXT_SIZE]; /* a built-in one's, or "file" */
	struct profile_identity identity;
	struct profile_limits limits;
	struct profile_features features;
	struct profile_behaviour behaviour;
};
