#include "watch/traps.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sm.h>
#include <string.h>

enum {
	SA_TIMEOUT_MS = 200,
	SA_RETRIES = 3,
	GSI_QP = 1,
	RESPONSE_TIME = 18, /* about a second: how long the SA waits before it repeats a report */
	NOTICE_IS_GENERIC = 0x80,
};

/* InformInfo, IBA 13.4.8.3. */
struct inform_info {
	uint8_t gid[16];
	__be16 lid_range_begin;
	__be16 lid_range_end;
	__be16 reserved;
	uint8_t is_generic;
	uint8_t subscribe;
	__be16 type;
	__be16 trap_number;
	__be32 qpn_response_time;
	__be32 producer_type;
};

/* The start of a Notice, IBA 13.4.8.2, with the details of traps 64 to 67. */
struct notice {
	uint8_t type;
	uint8_t producer_type[3];
	__be16 trap_number;
	__be16 issuer_lid;
	__be16 count;
	uint8_t reserved[6];
	uint8_t gid[16];
};

/* What the umad device reads and writes: its own header, and a MAD at umad_get_mad(). */
struct datagram {
	uint64_t words[(sizeof(struct ib_user_mad) + sizeof(struct umad_sa_packet)) / 8];
};

bool traps_open(struct traps *traps)
{
	struct umad_reg_attr reports = {
		.mgmt_class = UMAD_CLASS_SUBN_ADM,
		.mgmt_class_version = UMAD_SA_CLASS_VERSION,
		.method_mask = { 1 << UMAD_METHOD_REPORT },
	};
	int fd = umad_open_port(traps->device, traps->port);

	if (fd < 0)
		return false;
	if (fcntl(fd, F_SETFD, FD_CLOEXEC) || umad_register2(fd, &reports, &traps->agent)) {
		umad_close_port(fd);
		return false;
	}
	traps->fd = fd;
	return true;
}

static void set_inform_info(struct traps *traps, const umad_port_t *port, int trap, bool subscribe)
{
	struct datagram datagram = { 0 };
	struct umad_sa_packet *mad = umad_get_mad(&datagram);
	const struct inform_info info = {
		.lid_range_begin = 0xffff,
		.is_generic = 1,
		.subscribe = subscribe,
		.type = 0xffff,
		.trap_number = htobe16(trap),
		.qpn_response_time = htobe32(GSI_QP << 8 | RESPONSE_TIME),
		.producer_type = htobe32(0xffffff),
	};

	mad->mad_hdr = (struct umad_hdr){
		.base_version = UMAD_BASE_VERSION,
		.mgmt_class = UMAD_CLASS_SUBN_ADM,
		.class_version = UMAD_SA_CLASS_VERSION,
		.method = UMAD_METHOD_SET,
		.tid = htobe64(++traps->transaction),
		.attr_id = htobe16(UMAD_ATTR_INFORM_INFO),
	};
	memcpy(mad->data, &info, sizeof(info));
	umad_set_addr(&datagram, port->sm_lid, GSI_QP, port->sm_sl, UMAD_QKEY);
	/* A request that cannot be sent stays unconfirmed, as does one that is lost. */
	umad_send(traps->fd, traps->agent, &datagram, sizeof(*mad), SA_TIMEOUT_MS, SA_RETRIES);
}

static void set_both(struct traps *traps, bool subscribe)
{
	umad_port_t port;

	traps->confirmed = 0;
	if (umad_get_port(traps->device, traps->port, &port))
		return;
	if (port.sm_lid) {
		set_inform_info(traps, &port, UMAD_SM_GID_OUT_OF_SERVICE_TRAP, subscribe);
		set_inform_info(traps, &port, UMAD_SM_GID_IN_SERVICE_TRAP, subscribe);
	}
	umad_release_port(&port);
}

void traps_subscribe(struct traps *traps)
{
	set_both(traps, true);
}

bool traps_subscribed(const struct traps *traps)
{
	return traps->confirmed == 3;
}

static void take_response(struct traps *traps, const struct umad_sa_packet *mad)
{
	struct inform_info info;

	memcpy(&info, mad->data, sizeof(info));
	if (!mad->mad_hdr.status)
		traps->confirmed |= 1U << (be16toh(info.trap_number) & 1);
}

static bool take_report(struct traps *traps, struct datagram *datagram, struct port_news *news)
{
	struct umad_sa_packet *mad = umad_get_mad(datagram);
	struct notice notice;
	int trap;

	memcpy(&notice, mad->data, sizeof(notice));
	mad->mad_hdr.method = UMAD_METHOD_REPORT_RESP;
	umad_get_mad_addr(datagram)->qkey = htobe32(UMAD_QKEY);
	umad_send(traps->fd, traps->agent, datagram, sizeof(*mad), 0, 0);

	trap = be16toh(notice.trap_number);
	memcpy(news->gid.raw, notice.gid, sizeof(notice.gid));
	news->in_service = trap == UMAD_SM_GID_IN_SERVICE_TRAP;
	return be16toh(mad->mad_hdr.attr_id) == UMAD_ATTR_NOTICE &&
	       (notice.type & NOTICE_IS_GENERIC) &&
	       (news->in_service || trap == UMAD_SM_GID_OUT_OF_SERVICE_TRAP);
}

int traps_next(struct traps *traps, struct port_news *news)
{
	for (;;) {
		struct datagram datagram = { 0 };
		struct umad_sa_packet *mad = umad_get_mad(&datagram);
		int length = sizeof(*mad);
		int result = umad_recv(traps->fd, &datagram, &length, 0);

		if (result < 0)
			return result == -EAGAIN ? 0 : result;
		if (umad_status(&datagram))
			continue;
		if (mad->mad_hdr.method == UMAD_METHOD_GET_RESP)
			take_response(traps, mad);
		else if (mad->mad_hdr.method == UMAD_METHOD_REPORT &&
			 take_report(traps, &datagram, news))
			return 1;
	}
}

void traps_close(struct traps *traps)
{
	if (traps->fd < 0)
		return;
	set_both(traps, false);
	umad_close_port(traps->fd);
	traps->fd = -1;
}
