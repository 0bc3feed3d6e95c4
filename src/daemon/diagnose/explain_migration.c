/* Explains why a QP took its alternate path, or did not. */
#include "daemon/diagnose/explain.h"

static void add_path(struct story *story, const struct qp *qp, uint8_t port,
		     const struct ibv_ah_attr *av)
{
	story_add(story, "port %u to ", port);
	story_add_address(story, qp, av->dlid, &av->grh.dgid);
}

/* The QP has yet to take the alternate path. */
static void add_migration(struct story *story, const struct qp *qp, enum transport_cause cause)
{
	const struct ibv_qp_attr *attr = &qp->transport.attr;

	story_set(story, "port", json_integer(attr->alt_port_num));
	story_add(story, " migrated from its primary path (");
	add_path(story, qp, attr->port_num, &attr->ah_attr);
	story_add(story, ") to its alternate path (");
	add_path(story, qp, attr->alt_port_num, &attr->alt_ah_attr);
	story_add(story, "): %s", transport_cause_text(cause));
	if (cause == CAUSE_RETRIES_SPENT)
		explain_add_loss(story, qp);
}

static void add_refusal(struct story *story, const struct qp *qp, const struct packet *packet)
{
	const struct ibv_qp_attr *attr = &qp->transport.attr;

	story_add(story, " refused to migrate, and stays armed: the request went from ");
	story_add_address(story, qp, packet->address.slid, &packet->address.sgid);
	story_add(story, " to ");
	story_add_address(story, qp, packet->address.dlid, &packet->address.dgid);
	story_add(story, ", but its alternate path is from ");
	add_path(story, qp, attr->alt_port_num, &attr->alt_ah_attr);
	story_add(story, ". Each end's alternate path must be the reverse of the other's");
}

void explain_add_migration(struct story *story, const struct qp *qp, enum transport_cause cause,
			   const struct packet *packet)
{
	if (cause == CAUSE_WRONG_ALTERNATE)
		add_refusal(story, qp, packet);
	else
		add_migration(story, qp, cause);
}

void explain_add_no_migration(struct story *story, const struct qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->transport.attr;

	if (attr->path_mig_state == IBV_MIG_REARM)
		story_add(
			story, "; it could not migrate, since %s",
			attr->alt_port_num
				? "it was never armed: that takes a packet from a peer that is rearmed too"
				: "it has no alternate path");
	else if (attr->alt_port_num)
		story_add(story, "; it could not migrate, since %s",
			  qp_notes(qp)->migrated ? "it has not been rearmed since it last did"
						 : "path_mig_state was never set to IBV_MIG_REARM");
}
