/*
 * A short WRITE, READ or atomic of one buffer through an alias, straight from the program's work
 * request. It goes by the destination's *spot*: what was found out for the last such request.
 */
#pragma once

#include "preload/datapath/post_result.h"
#include "preload/objects/qp.h"

/* As quick_send(). */
enum post_result quick_write(struct qp *qp, const struct ibv_send_wr *wr);
enum post_result quick_read(struct qp *qp, const struct ibv_send_wr *wr);
enum post_result quick_atomic(struct qp *qp, const struct ibv_send_wr *wr);
