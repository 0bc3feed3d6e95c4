/* What rdma-core's headers leave out of the layouts and rules of management datagrams. */
#pragma once

#include <assert.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sm.h>
#include <stdbool.h>
#include <stddef.h>

enum rmpp_type {
	RMPP_DATA = 1,
	RMPP_ACK = 2,
	RMPP_STOP = 3,
	RMPP_ABORT = 4,
};

enum {
	RMPP_FIRST = 2,
	RMPP_LAST = 4,
	RMPP_NO_RESPONSE_TIME = 0xf8,
};

enum notice_type {
	NOTICE_URGENT = 1,
	NOTICE_SUBNET_MANAGEMENT = 3,
	NOTICE_INFORMATIONAL = 4,
	NOTICE_GENERIC = 0x80,
};

/* The other producers are the node types. */
enum {
	PRODUCER_CLASS_MANAGER = 4,
};

/* An SMP holds the first 64 bytes. */
struct mad_notice {
	uint8_t type; /* with NOTICE_GENERIC */
	uint8_t producer_high;
	__be16 producer;
	__be16 trap;
	__be16 issuer_lid;
	__be16 toggle_count;
	union {
		uint8_t details[54];
		struct {
			uint8_t reserved[6];
			uint8_t gid[16];
		} service; /* traps 64 to 67 */
		struct {
			__be16 lid;
		} link; /* trap 128 */
		struct __attribute__((packed)) {
			__be16 reserved;
			__be16 lid;
			__be16 other_changes;
			__be32 capabilities;
			__be16 change_flags;
			__be16 capabilities2;
		} local; /* trap 144 */
	};
	uint8_t issuer_gid[16];
};
static_assert(sizeof(struct mad_notice) == 80, "Notice");

struct mad_inform_info {
	uint8_t gid[16];
	__be16 lid_begin;
	__be16 lid_end;
	__be16 reserved;
	uint8_t is_generic;
	uint8_t subscribe;
	__be16 type;
	__be16 trap;
	__be32 qpn_response_time; /* 24 bits, 3 reserved, 5 */
	__be32 producer;	  /* the low 24 bits */
};
static_assert(sizeof(struct mad_inform_info) == 36, "InformInfo");

static inline bool mad_is_response(const struct umad_hdr *header)
{
	return (header->method & UMAD_METHOD_RESP_MASK) ||
	       header->method == UMAD_METHOD_TRAP_REPRESS;
}

static inline bool mad_class_is_smp(uint8_t mgmt_class)
{
	return mgmt_class == UMAD_CLASS_SUBN_LID_ROUTED ||
	       mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
}

static inline bool mad_class_has_oui(uint8_t mgmt_class)
{
	return mgmt_class >= UMAD_CLASS_VENDOR_RANGE2_START &&
	       mgmt_class <= UMAD_CLASS_VENDOR_RANGE2_END;
}

/* The headers that each RMPP segment of the class repeats; 0 for a class without RMPP. */
static inline size_t mad_rmpp_header_size(uint8_t mgmt_class)
{
	switch (mgmt_class) {
	case UMAD_CLASS_SUBN_ADM:
		return offsetof(struct umad_sa_packet, data);
	case UMAD_CLASS_DEVICE_MGMT:
	case UMAD_CLASS_DEVICE_ADM:
	case UMAD_CLASS_BIS:
		return offsetof(struct umad_dm_packet, data);
	default:
		return mad_class_has_oui(mgmt_class) ? offsetof(struct umad_vendor_packet, data)
						     : 0;
	}
}

static inline bool mad_rmpp_is_active(const struct umad_rmpp_packet *mad)
{
	return mad_rmpp_header_size(mad->mad_hdr.mgmt_class) &&
	       (mad->rmpp_hdr.rmpp_rtime_flags & UMAD_RMPP_FLAG_ACTIVE);
}
