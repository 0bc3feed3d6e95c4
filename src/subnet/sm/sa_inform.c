/* Subscriptions to notices, and the reports that they bring. */
#include "subnet/sm/sa.h"

enum {
	ANY = 0xffff,
	ANY_PRODUCER = 0xffffff,
	MAX_SUBSCRIPTIONS = 1 << 16,
	REPORT_TIMEOUT_MS = 200,
	REPORT_RETRIES = 5,
};

struct subscription {
	uint64_t guid;
	struct mad_peer peer;
	struct mad_inform_info info;
};

struct subscription_record {
	struct gid subscriber;
	__be16 number;
	uint8_t reserved[6];
	struct mad_inform_info info;
	uint8_t padding[4];
};

GArray *subscriptions_new(void)
{
	return g_array_new(false, false, sizeof(struct subscription));
}

static struct subscription *subscription_at(const struct sa *sa, unsigned int index)
{
	return &g_array_index(sa->subscriptions, struct subscription, index);
}

static bool is_same(const struct subscription *a, const struct subscription *b)
{
	return a->guid == b->guid && a->peer.qpn == b->peer.qpn &&
	       !memcmp(a->info.gid, b->info.gid, sizeof(a->info.gid)) &&
	       a->info.lid_begin == b->info.lid_begin && a->info.lid_end == b->info.lid_end &&
	       a->info.is_generic == b->info.is_generic && a->info.type == b->info.type &&
	       a->info.trap == b->info.trap && a->info.producer == b->info.producer;
}

static uint16_t subscribe(struct sa_request *request)
{
	struct sa *sa = request->sa;
	struct subscription wanted = { request->requester->guid, *request->peer,
				       *(const struct mad_inform_info *)request->record };
	unsigned int index = 0;

	while (index < sa->subscriptions->len && !is_same(subscription_at(sa, index), &wanted))
		index++;

	bool exists = index < sa->subscriptions->len;

	if (wanted.info.subscribe > 1 || (!wanted.info.subscribe && !exists))
		return SA_STATUS(REQ_INVALID);
	if (!exists && index == MAX_SUBSCRIPTIONS)
		return SA_STATUS(NO_RESOURCES);
	if (!wanted.info.subscribe)
		g_array_remove_index(sa->subscriptions, index);
	else if (!exists)
		g_array_append_val(sa->subscriptions, wanted);
	sa_append(request, request->record);
	return 0;
}

static uint16_t find_subscriptions(struct sa_request *request)
{
	for (unsigned int i = 0; i < request->sa->subscriptions->len; i++) {
		const struct subscription *subscription = subscription_at(request->sa, i);
		struct subscription_record record = {
			.subscriber = gid_make(request->sa->sm->prefix, subscription->guid),
			.number = htobe16(i),
			.info = subscription->info,
		};

		sa_offer(request, &record);
	}
	return 0;
}

void inform_forget_port(struct sa *sa, uint64_t guid)
{
	for (unsigned int i = sa->subscriptions->len; i-- > 0;)
		if (subscription_at(sa, i)->guid == guid)
			g_array_remove_index(sa->subscriptions, i);
}

static bool issuer_matches(const struct mad_inform_info *info, const struct mad_notice *notice)
{
	uint16_t lid = be16toh(notice->issuer_lid);
	uint16_t begin = be16toh(info->lid_begin);

	if (gid_prefix(info->gid) || gid_guid(info->gid))
		return !memcmp(info->gid, notice->issuer_gid, sizeof(info->gid));
	return begin == ANY || (lid >= begin && lid <= MAX(begin, be16toh(info->lid_end)));
}

static bool wants(const struct mad_inform_info *info, const struct mad_notice *notice)
{
	uint32_t producer = be32toh(info->producer) & ANY_PRODUCER;

	return !info->is_generic == !(notice->type & NOTICE_GENERIC) &&
	       (be16toh(info->type) == ANY ||
		be16toh(info->type) == (notice->type & ~NOTICE_GENERIC)) &&
	       (be16toh(info->trap) == ANY || info->trap == notice->trap) &&
	       (producer == ANY_PRODUCER ||
		producer == (uint32_t)(notice->producer_high << 16 | be16toh(notice->producer))) &&
	       issuer_matches(info, notice);
}

static void report(struct sa *sa, const struct mad_notice *notice, const struct sm_port *subject)
{
	struct umad_sa_packet mad = {
		.mad_hdr = { .base_version = UMAD_BASE_VERSION,
			     .mgmt_class = UMAD_CLASS_SUBN_ADM,
			     .class_version = UMAD_SA_CLASS_VERSION,
			     .method = UMAD_METHOD_REPORT,
			     .attr_id = htobe16(UMAD_ATTR_NOTICE) },
	};

	memcpy(mad.data, notice, sizeof(*notice));
	for (unsigned int i = 0; i < sa->subscriptions->len; i++) {
		const struct subscription *subscription = subscription_at(sa, i);
		const struct sm_port *subscriber =
			sm_port_by_guid(sa->sm->view, subscription->guid);
		struct mad_message message = { subscription->peer, &mad, sizeof(mad),
					       REPORT_TIMEOUT_MS, REPORT_RETRIES };

		if (!subscriber || !wants(&subscription->info, notice) ||
		    (subject && !sa_shared_pkey(subscriber, subject, 0)))
			continue;
		message.peer.lid = subscriber->lid;
		mad.mad_hdr.tid = htobe64(++sa->sm->last_tid);
		mad_agent_send(sa->agent, &message);
	}
}

void inform_of_gid(struct sa *sa, uint16_t trap, const void *gid, const struct sm_port *subject)
{
	const struct sm_port *own = sa->sm->view->end_ports->pdata[0];
	struct gid issuer = gid_make(sa->sm->prefix, own->guid);
	struct mad_notice notice = {
		.type = NOTICE_GENERIC | NOTICE_SUBNET_MANAGEMENT,
		.producer = htobe16(PRODUCER_CLASS_MANAGER),
		.trap = htobe16(trap),
		.issuer_lid = htobe16(own->lid),
	};

	memcpy(notice.service.gid, gid, sizeof(notice.service.gid));
	memcpy(notice.issuer_gid, &issuer, sizeof(issuer));
	report(sa, &notice, subject);
}

void sa_forward_trap(struct sa *sa, const struct umad_smp *trap, uint16_t source_lid)
{
	const struct sm_port *source =
		sa->sm->view ? sm_port_by_lid(sa->sm->view, source_lid) : NULL;
	struct mad_notice notice;

	if (!source)
		return;

	struct gid issuer = gid_make(sa->sm->prefix, source->guid);

	memcpy(&notice, trap->data, sizeof(trap->data));
	memcpy(notice.issuer_gid, &issuer, sizeof(issuer));
	report(sa, &notice, source);
}

const struct record_type inform_info = { UMAD_ATTR_INFORM_INFO, 40, .set = subscribe };

const struct record_type inform_info_record = {
	UMAD_SA_ATTR_INFORM_INFO_REC,
	sizeof(struct subscription_record),
	(const uint16_t[]){ 128, 16, 48, 128, 16, 16, 16, 8, 8, 16, 16, 24, 3, 5, 8, 24, 0 },
	find_subscriptions,
};
