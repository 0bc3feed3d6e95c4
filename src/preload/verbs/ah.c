/*
 * Address handles. A request carries a copy of its handle's address, as on hardware.
 *
 * The daemon judges an address and makes the first handle for it. With that it gives an allowance
 * (daemon/adapter/objects/allowance.h), from which the library makes more by itself.
 */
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

enum {
	GOOD_ADDRESSES = 1024 /* that a PD remembers */
};

/* All that the daemon's address_check() looks at. It has no padding. */
struct judged_part {
	uint8_t port;
	uint8_t is_global;
	uint8_t sgid_index;
	uint8_t sl;
	uint8_t dgid[sizeof(union ibv_gid)];
};

struct good_address {
	uint64_t epoch; /* in which the daemon accepted it; 0 if the place is free */
	uint32_t allowance;
	struct judged_part part;
};

static struct judged_part judged_part(const struct process *process, const struct ibv_ah_attr *av)
{
	struct judged_part part = { av->port_num, av->is_global, av->grh.sgid_index, av->sl };

	if (process->session->host.link_layer == IBV_LINK_LAYER_ETHERNET &&
	    process_profile(process)->behaviour.resolves_destinations)
		memcpy(part.dgid, &av->grh.dgid, sizeof(part.dgid));
	return part;
}

/* Hosts have consecutive addresses, and so do not compete for a place. */
static struct good_address *place_of(const struct pd *pd, const struct judged_part *part)
{
	unsigned int source =
		part->port + 17 * (part->is_global + part->sgid_index + 17 * part->sl);
	unsigned int host = part->dgid[15] + (part->dgid[14] << 8) + 331 * part->dgid[13];

	return &pd->good_addresses[(host + 67 * source) % GOOD_ADDRESSES];
}

/* The count of the allowance for such handles, if the address is known to be good; else NULL. */
static _Atomic uint32_t *recall(const struct pd *pd, const struct judged_part *part, uint64_t epoch)
{
	struct process *process = pd->object.process;
	bool locked = lock_if_threaded(&process->answers_lock);
	const struct good_address *good = pd->good_addresses ? place_of(pd, part) : NULL;
	_Atomic uint32_t *spare = NULL;

	if (good && good->epoch == epoch && !memcmp(&good->part, part, sizeof(*part)))
		spare = &process->page->spare_handles[good->allowance];
	unlock_if(locked, &process->answers_lock);
	return spare;
}

static void remember(struct pd *pd, const struct good_address *good)
{
	struct process *process = pd->object.process;

	pthread_mutex_lock(&process->answers_lock);
	if (!pd->good_addresses)
		pd->good_addresses = calloc(GOOD_ADDRESSES, sizeof(*good));
	if (pd->good_addresses)
		*place_of(pd, &good->part) = *good;
	pthread_mutex_unlock(&process->answers_lock);
}

static bool take_one(_Atomic uint32_t *spare)
{
	uint32_t left = *spare;

	while (left && !atomic_compare_exchange_weak(spare, &left, left - 1))
		;
	return left;
}

/* Gives the handle its `object`. Returns 0 or an errno. */
static int make_ah(struct pd *pd, struct ah *ah, uintptr_t site)
{
	static _Atomic uint32_t made;
	struct process *process = pd->object.process;
	struct judged_part part = judged_part(process, &ah->attr);
	uint64_t epoch = process_epoch(process);
	_Atomic uint32_t *spare = epoch ? recall(pd, &part, epoch) : NULL;
	struct call call;
	int error;

	if (spare && take_one(spare)) {
		ah->spare = spare;
		ah->object = pd->object;
		ah->object.given.handle = LIMIT_OBJECTS + made++ % INT32_MAX;
		return 0;
	}
	call_init(&call, VERBS_CREATE_AH, pd->object.id, site);
	copy_address(&call.request.ah, &ah->attr);
	error = call_create(process, &call, &ah->object);
	if (error)
		return error;
	object_publish(&ah->object, pd->ibv.context);
	if (epoch && call.reply.allowance != NO_ALLOWANCE)
		remember(pd, &(struct good_address){ epoch, call.reply.allowance, part });
	return 0;
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, const struct ibv_ah_attr *attr, uintptr_t site)
{
	struct ah *ah = pd_ready(pd_of(pd), "ibv_create_ah", site) ? calloc(1, sizeof(*ah)) : NULL;
	int error;

	if (!ah)
		return NULL;
	copy_address(&ah->attr, attr);
	error = make_ah(pd_of(pd), ah, site);
	if (error)
		return fail_with(error, ah);
	ah->ibv = (struct ibv_ah){ pd->context, pd, ah->object.given.handle };
	return &ah->ibv;
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return create_ah(pd, attr, CALL_SITE);
}

/* As with any object, that succeeds if the daemon has gone. */
static int give_back(const struct ah *ah, uintptr_t site)
{
	int error = process_check(&ah->object, "ibv_destroy_ah", site);

	if (error && !(process_alert(ah->object.process) & ALERT_DEAD))
		return error;
	++*ah->spare;
	return 0;
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ibv)
{
	struct ah *ah = (struct ah *)ibv;
	int error = OBJECT_CHECK(&ah->object, ibv, "ibv_destroy_ah", CALL_SITE);

	if (!error)
		error = ah->spare ? give_back(ah, CALL_SITE)
				  : object_destroy(&ah->object, CALL_SITE);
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
