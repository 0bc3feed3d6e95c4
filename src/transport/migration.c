/*
 * Automatic path migration. A connected QP starts as Migrated, and sets MigReq in every packet.
 * Its program loads an alternate path and moves it to Rearm, where it clears MigReq. A packet with
 * MigReq clear shows that the peer is ready too, and makes it Armed.
 *
 * An Armed QP takes the alternate path, and is Migrated again, when its program says so, when its
 * retries run out, or when a packet with MigReq set shows that the peer has done so.
 */
#include "transport/internal.h"

static enum ibv_mig_state state_of(const struct transport *transport)
{
	return transport->attr.path_mig_state;
}

/* The specification lets a QP be rearmed with no alternate path. It then has nowhere to go. */
static bool is_armed_by(const struct transport *transport, bool rearmed)
{
	return state_of(transport) == IBV_MIG_REARM && rearmed && transport->attr.alt_port_num;
}

static bool is_migrated_by(const struct transport *transport, bool rearmed)
{
	return state_of(transport) == IBV_MIG_ARMED && !rearmed;
}

bool transport_is_rearmed(const struct transport *transport)
{
	return state_of(transport) != IBV_MIG_MIGRATED;
}

bool transport_asked_to_migrate(const struct transport *transport, const struct packet *packet)
{
	return is_migrated_by(transport, packet->rearmed);
}

bool transport_migration_pending(const struct transport *receiver, const struct transport *sender)
{
	bool rearmed = transport_is_rearmed(sender);

	return is_armed_by(receiver, rearmed) || is_migrated_by(receiver, rearmed);
}

/* A peer sends each packet many times over, and an event for each would bury the program. */
void transport_refuse_migration(struct transport *transport, const struct packet *packet)
{
	note(transport, NOTE_DROP, CAUSE_WRONG_ALTERNATE, packet);
	if (transport->migration_refused)
		return;
	transport->migration_refused = true;
	ops(transport)->event(transport, IBV_EVENT_PATH_MIG_ERR, CAUSE_WRONG_ALTERNATE, packet);
}

bool migration_try(struct transport *transport, enum transport_cause cause,
		   const struct packet *packet)
{
	struct ibv_qp_attr *attr = &transport->attr;

	if (state_of(transport) != IBV_MIG_ARMED)
		return false;
	ops(transport)->event(transport, IBV_EVENT_PATH_MIG, cause, packet);
	attr->path_mig_state = IBV_MIG_MIGRATED;
	attr->ah_attr = attr->alt_ah_attr;
	attr->port_num = attr->alt_port_num;
	attr->pkey_index = attr->alt_pkey_index;
	attr->timeout = attr->alt_timeout;
	completer_change_path(transport);
	return true;
}

void migration_input(struct transport *transport, const struct packet *packet)
{
	if (is_armed_by(transport, packet->rearmed))
		transport->attr.path_mig_state = IBV_MIG_ARMED;
	else if (is_migrated_by(transport, packet->rearmed))
		migration_try(transport, CAUSE_PEER_MIGRATED, packet);
}

/* As in Linux's rdmavt, a program may also name the state that the QP is in, unless it is Armed. */
const char *migration_check(const struct transport *transport, enum ibv_mig_state wanted)
{
	switch (wanted) {
	case IBV_MIG_MIGRATED:
		return state_of(transport) == IBV_MIG_REARM
			       ? "it cannot migrate before it is armed, which takes an alternate path and a packet from a peer that is rearmed too"
			       : NULL;
	case IBV_MIG_REARM:
		return state_of(transport) == IBV_MIG_ARMED
			       ? "it is armed already; IBV_QP_ALT_PATH without IBV_QP_PATH_MIG_STATE replaces its alternate path"
			       : NULL;
	case IBV_MIG_ARMED:
		return "only the adapter sets IBV_MIG_ARMED; ask for IBV_MIG_REARM";
	default:
		return "path_mig_state is not a migration state";
	}
}

void migration_modify(struct transport *transport, const struct ibv_qp_attr *attr, int mask)
{
	if (mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE))
		transport->migration_refused = false;
	if (!(mask & IBV_QP_PATH_MIG_STATE))
		return;
	if (attr->path_mig_state == IBV_MIG_REARM)
		transport->attr.path_mig_state = IBV_MIG_REARM;
	else
		migration_try(transport, CAUSE_MIGRATION_ORDERED, NULL);
}
