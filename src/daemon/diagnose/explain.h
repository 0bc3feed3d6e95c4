/*
 * Says in the event log, and counts in hw_counters, what went wrong and why. Each function is the
 * hook of the same name in adapter/trace.h, or in struct link_listener.
 */
#pragma once

#include "daemon/diagnose/story.h"

/* explain_completions.c */

void explain_request_failed(struct qp *qp, const struct send_wqe *wqe, enum ibv_wc_status status,
			    enum transport_cause cause);
void explain_receive_failed(struct qp *qp, const struct recv_wqe *wqe,
			    const struct receive_completion *completion, struct qp *sender);

/* " to QP 0x101 of ...", for a connected QP. `peer` may be NULL. */
void explain_add_destination(struct story *story, const struct qp *qp, const struct qp *peer);
/* Each adds the QP's attributes in parentheses, with the times that they stand for. */
void explain_add_timeout(struct story *story, const struct qp *qp);
void explain_add_rnr_timer(struct story *story, const struct qp *qp);

/* explain_values.c */

/* What is at hand of a failure. Any may be NULL. */
struct evidence {
	const struct qp *requester;
	const struct qp *responder;
	const struct send_wqe *wqe;
	const struct packet *packet;
};

/* Follows the words for the cause with the values that disagree, if it has any. */
void explain_add_values(struct story *story, enum transport_cause cause, struct evidence seen);
/* Goes on from "because ", for a QP in ERR or SQE. */
void explain_add_why_in_error(struct story *story, const struct qp *qp);

/* explain_events.c */

void explain_qp_event(struct qp *qp, enum ibv_event_type event, enum transport_cause cause,
		      const struct packet *packet, struct qp *sender);
void explain_qp_fatal(struct qp *qp, const char *cause, const char *why);
void explain_cq_overrun(struct cq *cq, const char *why);
void explain_completion_lost(struct cq *cq, uint32_t qpn);
void explain_srq_limit(struct srq *srq);
void explain_port_event(struct process *process, struct port *port, enum ibv_event_type event);

/* explain_calls.c */

void explain_verb_refused(struct verb *verb, int error, const char *reason);
void explain_library_refused(struct verb *verb);
void explain_file_refused(struct client *client, const char *call, int error, const char *reason,
			  bool probe);

/* explain_packets.c */

void explain_engine_noted(struct qp *qp, enum transport_note note, enum transport_cause cause,
			  const struct packet *packet, struct qp *sender);
void explain_packet_dropped(const struct adapters *adapters, struct subnet_port *port,
			    const struct qp *qp, const struct packet *packet, struct qp *sender,
			    const char *cause, const char *text);
void explain_lost(const struct fabric *fabric, const struct frame *frame, const char *cause,
		  const char *text);
void explain_unroutable(const struct fabric *fabric, const struct frame *frame,
			struct subnet_route route);

void explain_delayed(const struct frame *frame, uint64_t delay, const char *fault);
/* Adds "; " and where the QP's packets or their answers last died, or what slows them, if known. */
void explain_add_loss(struct story *story, const struct qp *qp);

/* explain_addresses.c: each goes on with a story of a lost packet, or of a port's event. */

/* For packet_dropped. `port` is where it arrived. */
void explain_add_mismatch(struct story *story, const char *cause, const struct subnet_port *port,
			  struct evidence seen);
/* Returns whether the true cause is a link that is down. */
bool explain_add_no_way(struct story *story, const struct frame *frame, struct subnet_route route);
void explain_add_port_change(struct story *story, const struct port *port,
			     enum ibv_event_type event);

/* explain_migration.c: these go on with a story about the QP. */

/* For PATH_MIG and PATH_MIG_ERR. */
void explain_add_migration(struct story *story, const struct qp *qp, enum transport_cause cause,
			   const struct packet *packet);
/* For RETRY_EXC_ERR. It adds nothing unless the program has begun to set up migration. */
void explain_add_no_migration(struct story *story, const struct qp *qp);
