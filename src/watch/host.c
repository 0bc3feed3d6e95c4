/*
 * A probe is a SIDR request (rdma_connect in the UDP port space) for a port that nobody serves.
 * The peer's kernel refuses it at once; its adapter alone cannot. A connection request would not
 * do: its QP number is checked for staleness first, and a match ends a live connection.
 */
#include "watch/host.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>

enum {
	DISCARD_PORT = 9,
	RESOLVE_TIMEOUT_MS = 1000,
	SELECTOR_EXACTLY = 2 << 6,
};

static void conclude(struct host *host, enum weft_watch_state state, enum weft_watch_cause cause)
{
	if (host->state == state)
		return;
	host->state = state;
	host->cause = cause;
	host->has_news = true;
}

static void end_probe(struct probe *probe)
{
	if (probe->id)
		rdma_destroy_id(probe->id);
	probe->id = NULL;
}

void host_end_probes(struct host *host)
{
	for (int i = 0; i < TICKS; i++)
		end_probe(&host->probes[i]);
}

void host_lost_port(struct host *host)
{
	/* An answer already on its way predates the trap. */
	host_end_probes(host);
	conclude(host, WEFT_WATCH_DOWN, WEFT_WATCH_TRAP);
}

/* Only there does a path cost a query. */
static bool is_on_infiniband(struct host *host, const struct rdma_cm_id *id)
{
	struct ibv_port_attr port;

	if (!host->link_layer && id->verbs && !ibv_query_port(id->verbs, id->port_num, &port))
		host->link_layer = port.link_layer ?: IBV_LINK_LAYER_INFINIBAND;
	return host->link_layer == IBV_LINK_LAYER_INFINIBAND;
}

void host_learn_path(struct host *host, const struct rdma_cm_id *id)
{
	if (id->route.num_paths < 1 || !is_on_infiniband(host, id))
		return;
	host->has_path = true;
	host->path = *id->route.path_rec;
	host->port = id->port_num;
	snprintf(host->device, sizeof(host->device), "%s", ibv_get_device_name(id->verbs->device));
}

static int reuse_path(struct rdma_cm_id *id, const struct ibv_sa_path_rec *known)
{
	struct ibv_path_data data = {
		.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		.path = {
			.dgid = known->dgid,
			.sgid = known->sgid,
			.dlid = known->dlid,
			.slid = known->slid,
			.flowlabel_hoplimit =
				htobe32(be32toh(known->flow_label) << 8 | known->hop_limit),
			.tclass = known->traffic_class,
			.reversible_numpath = 1 << 7 | 1,
			.pkey = known->pkey,
			.qosclass_sl = htobe16(known->sl),
			.mtu = SELECTOR_EXACTLY | known->mtu,
			.rate = SELECTOR_EXACTLY | known->rate,
			.packetlifetime = SELECTOR_EXACTLY | known->packet_life_time,
		},
	};

	return rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data));
}

static int find_route(struct probe *probe)
{
	struct host *host = probe->host;

	if (host->has_path && !probe->asks_sa && !reuse_path(probe->id, &host->path))
		return 0;
	probe->awaits_path = true;
	return rdma_resolve_route(probe->id, RESOLVE_TIMEOUT_MS);
}

static void answered(struct probe *probe)
{
	struct host *host = probe->host;

	host_learn_path(host, probe->id);
	host->unanswered = 0;
	host_end_probes(host);
	conclude(host, WEFT_WATCH_UP, WEFT_WATCH_ANSWER);
}

static void found_no_route(struct probe *probe)
{
	probe->host->unroutable = true;
	probe->host->sa_failed = false;
	end_probe(probe);
}

void host_take_event(struct rdma_cm_event *event)
{
	struct probe *probe = event->id->context;
	struct rdma_conn_param nothing = { 0 };
	enum rdma_cm_event_type type = event->event;
	int status = event->status;

	rdma_ack_cm_event(event);
	if (type == RDMA_CM_EVENT_ADDR_RESOLVED) {
		if (find_route(probe))
			found_no_route(probe);
	} else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		probe->awaits_path = probe->host->unroutable = probe->host->sa_failed = false;
		if (rdma_connect(probe->id, &nothing))
			found_no_route(probe);
	} else if (type == RDMA_CM_EVENT_ESTABLISHED ||
		   (type == RDMA_CM_EVENT_UNREACHABLE && status > 0)) {
		answered(probe);
	} else if (type == RDMA_CM_EVENT_ROUTE_ERROR && is_on_infiniband(probe->host, probe->id)) {
		/* The port of a dead SA refuses a query just as a live SA does for a lost host. */
		probe->host->sa_failed = true;
		end_probe(probe);
	} else if (type == RDMA_CM_EVENT_UNREACHABLE) {
		end_probe(probe);
	} else {
		found_no_route(probe);
	}
}

int host_probe(struct host *host, struct rdma_event_channel *channel)
{
	struct probe *probe = &host->probes[host->probes_sent++ % TICKS];
	struct sockaddr_storage target = host->address;

	end_probe(probe);
	/* A host that stays silent may have come back with another LID. */
	*probe = (struct probe){
		.host = host,
		.asks_sa = host->unanswered > TICKS / 2 && host->probes_sent % 2,
	};
	if (rdma_create_id(channel, &probe->id, probe, RDMA_PS_UDP)) {
		probe->id = NULL;
		return -errno;
	}
	/* The port lies at the same place in both families. */
	((struct sockaddr_in *)&target)->sin_port = htobe16(DISCARD_PORT);
	if (rdma_resolve_addr(probe->id, NULL, (struct sockaddr *)&target, RESOLVE_TIMEOUT_MS))
		found_no_route(probe);
	return 0;
}

static void judge_silence(struct host *host)
{
	const struct probe *oldest = &host->probes[host->probes_sent % TICKS];

	if (!host->has_path && (host->sa_failed || (oldest->id && oldest->awaits_path))) {
		/* The host has not been asked at all, so its time starts again. */
		host->unanswered = 0;
		conclude(host, WEFT_WATCH_UNKNOWN, WEFT_WATCH_NO_SA);
	} else {
		conclude(host, WEFT_WATCH_DOWN,
			 host->unroutable ? WEFT_WATCH_NO_ROUTE : WEFT_WATCH_SILENCE);
	}
}

int host_tick(struct host *host, struct rdma_event_channel *channel)
{
	if (host->unanswered < TICKS)
		host->unanswered++;
	else
		judge_silence(host);
	return host->state == WEFT_WATCH_UP && host->unanswered <= RESTING_TICKS
		       ? 0
		       : host_probe(host, channel);
}
