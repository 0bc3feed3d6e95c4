/*
 * Alternate paths, which a peer offers in its REQ or later in a LAP. As in Linux, this side offers
 * none of its own, and takes none on RoCE.
 */
#include "cm/private.h"

bool cm_offers_alternate(const struct cm_input *in)
{
	return in->message.alternate.address.slid && !in->cm->config.roce;
}

enum cm_apr_status cm_read_alternate(const struct cm_input *in, const struct cm_path *primary,
				     struct cm_path *path)
{
	const struct cm_config *config = &in->cm->config;

	*path = cm_reverse_path(&in->message.alternate, primary->pkey, primary->mtu);
	path->address.global = path->address.hop_limit > 0;
	if (!cm_is_unicast(path->address.slid) || !cm_is_unicast(path->address.dlid))
		return CM_APR_INVALID_LID;
	if (in->message.attribute == UMAD_CM_ATTR_LAP &&
	    path->address.slid == primary->address.slid &&
	    path->address.dlid == primary->address.dlid && path->address.sl == primary->address.sl)
		return CM_APR_IS_CURRENT;
	return config->callbacks.alternate(config->context, path);
}

/* The QP may have migrated with no word from the program, and the old path be dead. */
static void follow_sender(struct cm_id *id, const struct cm_path *sender)
{
	struct address *address = &id->path.address;
	struct gid peer = sender->address.global ? sender->address.dgid : address->dgid;

	*address = sender->address;
	address->dgid = peer;
}

static enum cm_apr_status load(struct cm_id *id, const struct cm_input *in)
{
	struct cm_path path;

	if (in->message.qpn != id->local_qpn)
		return CM_APR_INVALID_QPN;
	follow_sender(id, in->sender);

	enum cm_apr_status status = cm_read_alternate(in, &id->path, &path);

	if (status)
		return status;
	id->alternate = path;
	id->has_alternate = id->needs_rearming = true;
	return CM_APR_LOADED;
}

/* rdma_cm has no event for a LAP, so the CM answers by itself. A copy gets the same answer. */
void cm_handle_lap(const struct cm_input *in)
{
	static const char *const faults[] = {
		[CM_APR_INVALID_COMM_ID] = "it is a LAP for a connection that is not known here",
		[CM_APR_IS_CURRENT] = "its alternate path is the present one",
		[CM_APR_INVALID_QPN] = "it is a LAP for another QP than the connection's",
		[CM_APR_INVALID_LID] = "its alternate path has a LID that is wrong",
		[CM_APR_INVALID_GID] = "its alternate path's GID or P_Key is not this adapter's",
	};
	struct cm_message apr = cm_answer_to(in, UMAD_CM_ATTR_APR);
	struct cm_id *id = cm_find(in, in->message.local_id);

	if (in->cm->config.roce) {
		cm_refuse(in, "it is a LAP, and on RoCE the CM takes no alternate path");
		return;
	}
	if (id && id->state != CM_ESTABLISHED)
		return;
	apr.reason = id ? load(id, in) : CM_APR_INVALID_COMM_ID;
	if (apr.reason)
		cm_refuse(in, faults[apr.reason]);
	cm_send(in->cm, in->sender, &apr);
}

void cm_handle_apr(const struct cm_input *in)
{
	cm_refuse(in, "it is an APR, and this CM has sent no LAP");
}

int cm_migrate(struct cm_id *id)
{
	if (id->state != CM_ESTABLISHED)
		return -EINVAL;
	if (!id->has_alternate)
		return 0;
	id->path = id->alternate;
	id->path_timeout = id->path.packet_life_time + 1;
	id->needs_rearming = true;
	return 0;
}
