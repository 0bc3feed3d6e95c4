/* Says in the event log, and counts in hw_counters, what went wrong and why. */
#pragma once

#include "daemon/adapter/event_socket.h"
#include "daemon/adapter/queues.h"
#include "daemon/events.h"

/* explain_completions.c */

void explain_send_error(struct qp *qp, const struct send_wqe *wqe, enum ibv_wc_status status,
			enum transport_cause cause);
void explain_receive_error(struct qp *qp, const struct recv_wqe *wqe,
			   const struct receive_completion *completion);

/* explain_events.c */

void explain_qp_event(struct qp *qp, enum ibv_event_type event, enum transport_cause cause,
		      const struct packet *packet);
void explain_qp_fatal(struct qp *qp, const char *cause, const char *why);
void explain_overrun(struct cq *cq, const char *why);
void explain_lost_completion(struct cq *cq, uint32_t qpn);
void explain_srq_limit(struct srq *srq);
void explain_port_event(const struct adapter_client *client, const struct subnet_port *port,
			enum ibv_event_type event);
/* Logs what the library has reported. */
void explain_report(struct verb *verb);

/* explain_packets.c */

/* While a packet is being delivered: the QP that sent it, or NULL. */
void explain_set_sender(struct qp *sender);
struct qp *explain_sender(void);
void explain_note(struct qp *qp, enum transport_note note, enum transport_cause cause,
		  const struct packet *packet);
/* The adapter at `port` has dropped a packet. Either QP may be NULL. */
void explain_drop(struct subnet_port *port, const struct qp *qp, const struct packet *packet,
		  struct qp *sender, const char *cause, const char *text);
void explain_lost_route(struct subnet_port *source, const struct packet *packet,
			struct subnet_route route);

/* story.c: the words that those share. */

/* An entry of the log in the making. */
struct story {
	struct event event;
	GString *text;
};

/* False if the event is part of a storm, and has only been counted. */
bool story_begin(struct story *story, struct event event);
void story_end(struct story *story);
void story_add(struct story *story, const char *format, ...) G_GNUC_PRINTF(2, 3);
void story_set(struct story *story, const char *key, json_t *value);
/* A place in a process's code, or NULL. Once asked for, it is known after the process has ended. */
json_t *site_describe(const struct adapter_client *client, uint64_t site);
/*
 * Adds `lead` and a place in a process's code, as FILE+0xOFFSET, unless that is unknown. The entry
 * lists these under "sites", and the command line turns them into source lines.
 */
void story_add_site(struct story *story, const char *lead, const struct adapter_client *client,
		    uint64_t site);
/* "QP 0x101 of server (pid 12) on h1" */
void story_add_qp(struct story *story, const struct qp *qp);
/* "RDMA_WRITE (wr_id 7, 64 bytes, posted at ...)" */
void story_add_request(struct story *story, const struct qp *qp, const struct send_wqe *wqe);
/* What the QP itself knows of an error: the cause, and for a key or a window the details. */
void story_add_cause(struct story *story, const struct qp *qp, enum transport_cause cause);

/* Its process has died, so its errors reach nobody and need no explaining. */
bool qp_is_dying(const struct qp *qp);
/* An event about a QP. */
struct event event_of_qp(const struct qp *qp, const char *kind, const char *cause, bool error);
/* The word for a cause; for a memory access, the more exact one. */
const char *cause_word(const struct qp *qp, enum transport_cause cause);

/* names.c: constants as the headers spell them. */

const char *wc_status_name(enum ibv_wc_status status);
const char *async_event_name(enum ibv_event_type event);
const char *qp_state_name(enum ibv_qp_state state);
const char *qp_type_name(enum ibv_qp_type type);
