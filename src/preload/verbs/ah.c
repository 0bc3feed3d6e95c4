/* Address handles. A request carries a copy of its handle's address, as on hardware. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "preload/objects/ah.h"
#include "preload/verbs/domain.h"
#include "preload/verbs/query.h"
#include "proto/grh.h"

static void copy_address(struct ibv_ah_attr *to, const struct ibv_ah_attr *from)
{
	to->dlid = from->dlid;
	to->sl = from->sl;
	to->src_path_bits = from->src_path_bits;
	to->port_num = from->port_num;
	to->is_global = !!from->is_global;
	if (!to->is_global)
		return;
	to->grh.dgid = from->grh.dgid;
	to->grh.flow_label = from->grh.flow_label;
	to->grh.sgid_index = from->grh.sgid_index;
	to->grh.hop_limit = from->grh.hop_limit;
	to->grh.traffic_class = from->grh.traffic_class;
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, const struct ibv_ah_attr *attr, uintptr_t site)
{
	struct process *process = pd_ready(pd_of(pd), "ibv_create_ah", site);
	struct ah *ah = process ? calloc(1, sizeof(*ah)) : NULL;
	struct call call;
	int error;

	if (!ah)
		return NULL;
	copy_address(&ah->attr, attr);
	call_init(&call, VERBS_CREATE_AH, pd_of(pd)->object.id, site);
	copy_address(&call.request.ah, attr);
	error = call_create(process, &call, &ah->object);
	if (error)
		return fail_with(error, ah);
	ah->ibv = (struct ibv_ah){ pd->context, pd, object_publish(&ah->object, pd->context) };
	return &ah->ibv;
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return create_ah(pd, attr, CALL_SITE);
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	const struct object *object = &((struct ah *)ah)->object;
	int error = OBJECT_CHECK(object, ah, "ibv_destroy_ah", CALL_SITE);

	if (!error)
		error = object_destroy(object, CALL_SITE);
	if (!error)
		free(ah);
	return verb_result(error);
}

/* The 40 bytes hold a GRH, an IPv6 header, or 20 unused bytes and an IPv4 header. */
static bool read_header(const struct ibv_grh *grh, bool roce, struct ibv_global_route *global,
			union ibv_gid *local)
{
	const uint8_t *ipv4 = (const uint8_t *)grh + GRH_BYTES - IPV4_BYTES;
	uint32_t first = be32toh(grh->version_tclass_flow);

	if (roce && ipv4[0] == 0x45 && (first >> 28 != 6 || !ipv4_checksum(ipv4))) {
		*local = global->dgid = (union ibv_gid){ .raw = { [10] = 0xff, [11] = 0xff } };
		memcpy(global->dgid.raw + 12, ipv4 + 12, 4);
		memcpy(local->raw + 12, ipv4 + 16, 4);
		global->traffic_class = ipv4[1];
		global->hop_limit = ipv4[8];
		return true;
	}
	*local = grh->dgid;
	global->dgid = grh->sgid;
	global->flow_label = first & 0xfffff;
	global->traffic_class = first >> 20;
	global->hop_limit = grh->hop_limit;
	return first >> 28 == 6;
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
			       struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	struct verbs_reply reply;
	union ibv_gid local;

	memset(attr, 0, sizeof(*attr));
	attr->dlid = wc->slid;
	attr->sl = wc->sl;
	attr->src_path_bits = wc->dlid_path_bits;
	attr->port_num = port;
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	attr->is_global = 1;
	if (port_fetch(context, port, &reply))
		return -1;
	if (read_header(grh, reply.port.attr.link_layer == IBV_LINK_LAYER_ETHERNET, &attr->grh,
			&local))
		for (int i = 0; i < reply.port.attr.gid_tbl_len; i++)
			if (!(reply.port.v1_gids >> i & 1) &&
			    !memcmp(&reply.port.gids[i], &local, sizeof(local))) {
				attr->grh.sgid_index = i;
				return 0;
			}
	errno = EINVAL;
	return -1;
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					    struct ibv_grh *grh, uint8_t port)
{
	struct ibv_ah_attr attr;

	if (ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr))
		return NULL;
	return create_ah(pd, &attr, CALL_SITE);
}
