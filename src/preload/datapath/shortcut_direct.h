/* A WRITE or READ of one buffer through an alias, straight from the program's work request. */
#pragma once

#include "preload/datapath/post_result.h"
#include "preload/objects/qp.h"

/* As quick_send(). They are the shortcut's own steps, tried once. */
enum post_result quick_write(struct qp *qp, const struct ibv_send_wr *wr);
enum post_result quick_read(struct qp *qp, const struct ibv_send_wr *wr);
