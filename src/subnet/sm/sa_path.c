/* Path records, and the selectors that they share with multicast groups. */
#include <infiniband/sa.h>

#include "subnet/sm/sa.h"

enum path_component {
	PATH_SERVICE_ID = 3 << 0,
	PATH_DGID = 1 << 2,
	PATH_SGID = 1 << 3,
	PATH_DLID = 1 << 4,
	PATH_SLID = 1 << 5,
	PATH_FLOW_LABEL = 1 << 8,
	PATH_TRAFFIC_CLASS = 1 << 10,
	PATH_PKEY = 1 << 13,
	PATH_SL = 1 << 15,
};

enum {
	MTU_SELECTOR_BIT = 16,
	RATE_SELECTOR_BIT = 18,
	LIFETIME_SELECTOR_BIT = 20,
	FLOW_LABEL_MASK = 0x0fffff00,
	SL_MASK = 0xf,
};

/* By the SA's code, in Mb/s. */
static const unsigned int rates[] = {
	0,	0,	2500,  10000,  30000,  5000,   20000,	40000,	60000,
	80000,	120000, 14000, 56000,  112000, 168000, 25000,	100000, 200000,
	300000, 28000,	50000, 400000, 600000, 800000, 1200000,
};

static unsigned int magnitude(enum quantity quantity, unsigned int code)
{
	if (quantity == QUANTITY_PLAIN)
		return code;
	return code < G_N_ELEMENTS(rates) ? rates[code] : 0;
}

uint8_t sa_wish(uint64_t components, unsigned int selector_bit, uint8_t field)
{
	if (!(components >> selector_bit & 2))
		return umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_LARGEST_AVAIL, 0);
	if (!(components >> selector_bit & 1))
		return umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, field);
	return field;
}

bool sa_satisfies(enum quantity quantity, uint8_t wish, uint8_t value)
{
	unsigned int wanted = magnitude(quantity, umad_sa_get_rate_mtu_or_life(wish));
	unsigned int have = magnitude(quantity, umad_sa_get_rate_mtu_or_life(value));

	switch (wish >> UMAD_SA_SELECTOR_SHIFT) {
	case UMAD_SA_SELECTOR_GREATER_THAN:
		return have > wanted;
	case UMAD_SA_SELECTOR_LESS_THAN:
		return have < wanted;
	case UMAD_SA_SELECTOR_EXACTLY:
		return have == wanted;
	default:
		return true;
	}
}

uint8_t sa_choose(enum quantity quantity, uint8_t wish, uint8_t limit)
{
	uint8_t best = 0;

	if (sa_satisfies(quantity, wish, limit))
		return limit;
	for (unsigned int code = 1; code <= UMAD_SA_RATE_MTU_PKT_LIFE_MASK; code++)
		if (magnitude(quantity, code) < magnitude(quantity, limit) &&
		    magnitude(quantity, code) > magnitude(quantity, best) &&
		    sa_satisfies(quantity, wish, code))
			best = code;
	return best;
}

uint8_t sa_port_rate(const struct sm_port *port)
{
	static const uint8_t lanes[] = { 1, 4, 8, 12, 2 };
	unsigned int extended = field_get(port->info, IB_PORT_LINK_SPEED_EXT_ACTIVE_F);
	unsigned int speeds =
		field_get(port->info, IB_PORT_LINK_SPEED_ACTIVE_F) | extended << SPEED_FDR;
	int width = g_bit_nth_msf(field_get(port->info, IB_PORT_LINK_WIDTH_ACTIVE_F), -1);
	unsigned int mbps = link_rate_mbps(
		(struct link_rate){ lanes[CLAMP(width, 0, 4)],
				    CLAMP(g_bit_nth_msf(speeds, -1), SPEED_SDR, SPEED_NDR) });
	uint8_t best = IBV_RATE_2_5_GBPS;

	for (size_t code = 0; code < G_N_ELEMENTS(rates); code++)
		if (rates[code] <= mbps && rates[code] > rates[best])
			best = code;
	return best;
}

struct limits {
	uint8_t mtu;
	uint8_t rate;
};

static void narrow(struct limits *limits, const struct sm_port *port)
{
	uint8_t rate = sa_port_rate(port);

	limits->mtu = MIN(limits->mtu, field_get(port->info, IB_PORT_NEIGHBOR_MTU_F));
	if (rates[rate] < rates[limits->rate])
		limits->rate = rate;
}

/* Follows the tables to find what every link on the way can carry. False if there is no way. */
static bool trace(const struct sm_port *from, const struct sm_port *to, uint16_t dlid,
		  struct limits *limits)
{
	const struct sm_port *at = from;

	*limits = (struct limits){ IBV_MTU_4096, G_N_ELEMENTS(rates) - 1 };
	if (from == to || !from->node->is_switch) {
		narrow(limits, from);
		at = from == to ? from : from->peer;
	}
	while (at && at != to && at->node->is_switch && at->node != to->node) {
		unsigned int out = at->node->lft[dlid];

		if (out == 0 || out > at->node->port_count)
			return false;
		narrow(limits, &at->node->ports[out]);
		at = at->node->ports[out].peer;
	}
	return at && (at == to || (at->node == to->node && to->node->is_switch));
}

static uint8_t exactly(uint8_t value)
{
	return umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, value);
}

static bool choose_parameters(const struct sa_request *request, struct limits limits, bool loopback,
			      struct ibv_path_record *path)
{
	const struct ibv_path_record *asked = request->record;
	uint64_t components = request->components;
	uint8_t lifetime = loopback ? 0 : PACKET_LIFETIME;
	uint8_t lifetime_wish = sa_wish(components, LIFETIME_SELECTOR_BIT, asked->packetlifetime);
	uint8_t mtu = sa_choose(QUANTITY_PLAIN, sa_wish(components, MTU_SELECTOR_BIT, asked->mtu),
				limits.mtu);
	uint8_t rate = sa_choose(QUANTITY_RATE, sa_wish(components, RATE_SELECTOR_BIT, asked->rate),
				 limits.rate);

	lifetime = sa_choose(QUANTITY_PLAIN, lifetime_wish, lifetime);
	path->mtu = exactly(mtu);
	path->rate = exactly(rate);
	path->packetlifetime = exactly(lifetime);
	if (components & PATH_SERVICE_ID)
		path->service_id = asked->service_id;
	if (components & PATH_FLOW_LABEL)
		path->flowlabel_hoplimit = asked->flowlabel_hoplimit & htobe32(FLOW_LABEL_MASK);
	if (components & PATH_TRAFFIC_CLASS)
		path->tclass = asked->tclass;
	if (components & PATH_SL)
		path->qosclass_sl = asked->qosclass_sl & htobe16(SL_MASK);
	return mtu && rate && sa_satisfies(QUANTITY_PLAIN, lifetime_wish, lifetime);
}

static void offer_path(struct sa_request *request, const struct sm_port *from,
		       const struct sm_port *to)
{
	const struct ibv_path_record *asked = request->record;
	uint64_t components = request->components;
	uint16_t pkey = sa_shared_pkey(from, to, components & PATH_PKEY ? be16toh(asked->pkey) : 0);
	struct gid sgid = gid_make(request->sa->sm->prefix, from->guid);
	struct gid dgid = gid_make(request->sa->sm->prefix, to->guid);
	struct ibv_path_record path = {
		.dlid = components & PATH_DLID ? asked->dlid : htobe16(to->lid),
		.slid = components & PATH_SLID ? asked->slid : htobe16(from->lid),
		.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE,
		.pkey = components & PATH_PKEY && asked->pkey ? asked->pkey : htobe16(pkey),
	};
	struct limits limits;

	memcpy(&path.sgid, &sgid, sizeof(sgid));
	memcpy(&path.dgid, &dgid, sizeof(dgid));
	if (pkey && trace(from, to, be16toh(path.dlid), &limits) &&
	    choose_parameters(request, limits, from == to, &path))
		sa_append(request, &path);
}

/* The ports that one end of the path may be: one, none, or all there are. */
struct ends {
	struct sm_port *one;
	struct sm_port **ports;
	unsigned int count;
};

static void find_ends(const struct sa_request *request, const void *gid, const __be16 *lid,
		      struct ends *ends)
{
	struct sm_port *by_lid = lid ? sm_port_by_lid(request->view, be16toh(*lid)) : NULL;

	if (!gid && !lid) {
		ends->ports = (struct sm_port **)request->view->end_ports->pdata;
		ends->count = request->view->end_ports->len;
		return;
	}
	ends->one = gid ? sa_port_by_gid(request, gid) : by_lid;
	ends->ports = &ends->one;
	ends->count = ends->one && (!lid || ends->one == by_lid);
}

static uint16_t find_paths(struct sa_request *request)
{
	const struct ibv_path_record *asked = request->record;
	uint64_t components = request->components;
	struct ends from;
	struct ends to;

	find_ends(request, components & PATH_SGID ? &asked->sgid : NULL,
		  components & PATH_SLID ? &asked->slid : NULL, &from);
	find_ends(request, components & PATH_DGID ? &asked->dgid : NULL,
		  components & PATH_DLID ? &asked->dlid : NULL, &to);
	if ((size_t)from.count * to.count > MAD_MAX_MESSAGE / sizeof(*asked))
		return SA_STATUS(NO_RESOURCES);
	for (unsigned int i = 0; i < from.count; i++)
		for (unsigned int j = 0; j < to.count; j++)
			offer_path(request, from.ports[i], to.ports[j]);
	return 0;
}

const struct record_type path_record = {
	UMAD_SA_ATTR_PATH_REC,
	sizeof(struct ibv_path_record),
	.find = find_paths,
};
