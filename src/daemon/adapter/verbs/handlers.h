/* The verbs, and how each kind of object is taken down. The comments name the files. */
#pragma once

#include "daemon/adapter/objects/verb.h"

/* join.c */
int verb_join(struct verb *verb);
int verb_map_segment(struct verb *verb);
int verb_give_maps(struct verb *verb);
void process_answer_doorbell(struct process *process);

/* barrier.c */
int verb_barrier(struct verb *verb);

/* put_off.c. After a verb that has succeeded, and whose reply brings no descriptor. */
void verb_await_stragglers(struct verb *verb);
void put_off_forget(struct process *process);

/* destroy.c */
int verb_destroy(struct verb *verb);
/* Takes the object down and frees it, whoever uses it. */
void object_destroy(struct object *object);

/* port.c */
int verb_query_port(struct verb *verb);

/* context.c */
int verb_open(struct verb *verb);
int verb_query_device(struct verb *verb);
int verb_alloc_pd(struct verb *verb);
int verb_alloc_dm(struct verb *verb);
int verb_create_ah(struct verb *verb);
int verb_create_channel(struct verb *verb);
void channel_take_down(struct object *object);
void dm_take_down(struct object *object);

/* event_pipe.c */
int verb_set_event_pipe(struct verb *verb);
int verb_get_event_pipe(struct verb *verb);

/* region.c */
int verb_reg_mr(struct verb *verb);
int verb_rereg_mr(struct verb *verb);
int verb_lease(struct verb *verb);
int verb_adopt_mr(struct verb *verb);
int verb_stop_copies(struct verb *verb);
int verb_alloc_mw(struct verb *verb);
void region_take_down(struct object *object);

/* cq.c */
int verb_create_cq(struct verb *verb);
int verb_resize_cq(struct verb *verb);
int verb_sync_cq(struct verb *verb);
void cq_take_down(struct object *object);

/* srq.c */
int verb_create_srq(struct verb *verb);
int verb_modify_srq(struct verb *verb);
int verb_query_srq(struct verb *verb);
void srq_take_down(struct object *object);
void srq_attach(struct srq *srq, struct qp *qp);

/* xrc.c */
int verb_open_xrcd(struct verb *verb);
int verb_create_xrc_qp(struct verb *verb);
int verb_open_qp(struct verb *verb);
void xrcd_take_down(struct object *object);
void xrc_qp_take_down(struct object *object);

/* qp.c */
int verb_create_qp(struct verb *verb);
void qp_take_down(struct object *object);
/* Gives a zeroed QP, whose queues are set, its number and each layer's state. 0 or -ENOMEM. */
int qp_set_up(struct qp *qp, struct verb *verb, enum ibv_qp_type type);
void qp_dismantle(struct qp *qp);

/* qp_shape.c */
/* The sizes of the queues that a request for a QP gets. 0 or a negative errno. */
int qp_find_shape(struct verb *verb, struct qp_shape *shape);
/* The bytes that an adapter would pin for a receive queue, and for both queues of a QP. */
uint64_t rq_pinned(uint32_t depth, uint32_t sges);
uint64_t qp_pinned(const struct verb *verb, const struct qp_shape *shape);

/* qp_state.c */
int verb_modify_qp(struct verb *verb);
int verb_query_qp(struct verb *verb);

/* multicast.c */
int verb_attach_mcast(struct verb *verb);
int verb_detach_mcast(struct verb *verb);
void multicast_detach_all(struct qp *qp);

/* shortcut.c */
int verb_destination(struct verb *verb);
int verb_destination_needs(struct verb *verb);
int verb_give_mem_fd(struct verb *verb);
int verb_get_mem_fd(struct verb *verb);
