/*
 * The one interface by which the adapters are watched. A subscriber sets the hooks that it wants,
 * and may look at whatever it is given. The adapters never call a subscriber by name, and they do
 * the same whether or not there is one.
 *
 * The exception is a process that a subscriber marks as `checked`. It gets no shortcut, and calls
 * `posted` in place of its doorbell, so the subscriber must wake the engine.
 */
#pragma once

#include <glib.h>

#include "transport/transport.h"

struct adapters;
struct client;
struct cq;
struct discarded_pages;
struct object;
struct port;
struct process;
struct qp;
struct region;
struct srq;
struct subnet_port;
struct verb;

struct trace_hooks {
	/* Processes and their calls. A subscriber may set `explained` and `checked` at a join. */
	void (*process_joined)(struct process *process);
	void (*process_freed)(struct process *process);
	/* Before what the process has posted is given its turn. */
	void (*verb_begins)(struct verb *verb);
	void (*verb_refused)(struct verb *verb, int error, const char *reason);
	/* The library has failed a call by itself, and says why in the request. */
	void (*library_refused)(struct verb *verb);
	/* These three come only from a process that is `checked`. */
	void (*posted)(struct verb *verb);
	void (*pages_discarded)(struct process *process, const struct discarded_pages *pages);
	void (*about_to_register)(struct process *process);

	/* rdma_cm. `call` is librdmacm's name for it. `opener` opened the channel, and is another.
	 */
	void (*cm_channel_inherited)(struct client *client, const char *call, pid_t opener);
	/* A call on a device file, also of umad. `probe`: right programs meet it too. */
	void (*file_refused)(struct client *client, const char *call, int error, const char *reason,
			     bool probe);
	/* `address` is that of the id in librdmacm, which has read `events` of it. */
	void (*cm_id_destroyed)(struct client *client, uint64_t address, uint32_t number,
				uint32_t events);

	/* Objects. */
	void (*region_registered)(struct region *region, bool marked);
	void (*object_event)(struct object *object, enum ibv_event_type event);
	void (*object_ending)(struct object *object);
	void (*object_freed)(struct object *object);
	/* Before the QP takes the attributes; `state` is the one that it will be in. */
	void (*qp_modified)(struct qp *qp, enum ibv_qp_state state, const struct ibv_qp_attr *attr,
			    int mask);
	/* The QP is changing its state for this reason. */
	void (*qp_state_changed)(struct qp *qp, enum transport_cause cause);
	void (*qp_freed)(struct qp *qp);

	/* Requests. `index` counts the WQEs of the send queue. */
	void (*request_fetched)(struct qp *qp, const struct send_wqe *wqe, uint32_t index);
	void (*request_succeeded)(struct qp *qp, const struct send_wqe *wqe, uint32_t index);
	void (*request_failed)(struct qp *qp, const struct send_wqe *wqe, enum ibv_wc_status status,
			       enum transport_cause cause);
	void (*shortcut_carried)(struct qp *qp, uint64_t messages, uint64_t bytes);
	/* Data has reached or left the responder's memory. Either may be NULL, if it has gone. */
	void (*data_moved)(struct qp *responder, struct qp *requester);
	/* The engine is about to use this part of the owner's memory by that key. */
	void (*memory_used)(struct qp *qp, uint32_t key, uint64_t address, uint64_t length);

	/* Packets. `sender` is the QP whose packet is being delivered, or NULL. */
	void (*receive_failed)(struct qp *qp, const struct recv_wqe *wqe,
			       const struct receive_completion *completion, struct qp *sender);
	void (*engine_noted)(struct qp *qp, enum transport_note note, enum transport_cause cause,
			     const struct packet *packet, struct qp *sender);
	/* No engine has seen it. `qp` is the one that it was for, or NULL. `cause` is one word. */
	void (*packet_dropped)(const struct adapters *adapters, struct subnet_port *port,
			       const struct qp *qp, const struct packet *packet, struct qp *sender,
			       const char *cause, const char *text);

	/* The reasons for async events, each after the event has been raised. */
	void (*qp_event)(struct qp *qp, enum ibv_event_type event, enum transport_cause cause,
			 const struct packet *packet, struct qp *sender);
	void (*qp_fatal)(struct qp *qp, const char *cause, const char *why);
	void (*cq_overrun)(struct cq *cq, const char *why);
	/* Instead of an overrun, in a CQ that ignores those. */
	void (*completion_lost)(struct cq *cq, uint32_t qpn);
	/* Just before this event, while the SRQ still has its limit. */
	void (*srq_limit)(struct srq *srq);
	void (*port_event)(struct process *process, struct port *port, enum ibv_event_type event);
};

/* Calls a hook of each subscriber in `adapters->subscribers`, in the order in which they came. */
#define TRACE(adapters, hook, ...)                                                                 \
	for (GSList *each_ = (adapters)->subscribers; each_; each_ = each_->next)                  \
		if (((const struct trace_hooks *)each_->data)->hook)                               \
	((const struct trace_hooks *)each_->data)->hook(__VA_ARGS__)
