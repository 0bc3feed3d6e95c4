/* The verbs, and how each kind of object is taken down. The comments name the files. */
#pragma once

#include "daemon/adapter/object.h"

/* process.c */
int verb_join(struct verb *verb);
int verb_map_segment(struct verb *verb);
void process_answer_doorbell(struct adapter_client *client);
void process_leave(struct client *client);
void process_stop_all(void);

/* mappings.c */
int verb_give_maps(struct verb *verb);

/* object.c */
int verb_destroy(struct verb *verb);

/* context.c */
int verb_open(struct verb *verb);
int verb_query_device(struct verb *verb);
int verb_query_port(struct verb *verb);
int verb_alloc_pd(struct verb *verb);
int verb_alloc_dm(struct verb *verb);
int verb_create_ah(struct verb *verb);
int verb_create_channel(struct verb *verb);
void context_take_down(struct object *object);
void channel_take_down(struct object *object);
void dm_take_down(struct object *object);
void contexts_port_changed(struct subnet_port *port, unsigned int changes);

/* region.c */
int verb_reg_mr(struct verb *verb);
int verb_rereg_mr(struct verb *verb);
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

/* xrc.c */
int verb_open_xrcd(struct verb *verb);
int verb_create_xrc_qp(struct verb *verb);
int verb_open_qp(struct verb *verb);
void xrcd_take_down(struct object *object);
void xrc_qp_take_down(struct object *object);

/* qp.c */
int verb_create_qp(struct verb *verb);
void qp_take_down(struct object *object);

/* qp_state.c */
int verb_modify_qp(struct verb *verb);
int verb_query_qp(struct verb *verb);

/* multicast.c */
int verb_attach_mcast(struct verb *verb);
int verb_detach_mcast(struct verb *verb);

/* gate.c */
int verb_route(struct verb *verb);
int verb_route_needs(struct verb *verb);

/* handle.c */
int verb_give_handle(struct verb *verb);
int verb_get_handle(struct verb *verb);

/* status.c */
void adapter_client_status(struct client *client, json_t *status);

/* barrier.c */
int verb_barrier(struct verb *verb);
