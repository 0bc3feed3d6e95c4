/* ibv_req_notify_cq(). */
#pragma once

#include "preload/objects/cq.h"

/* The program has read an event of the CQ. */
void cq_note_event(struct cq *cq);
void set_arm_ops(struct verbs_context *verbs);
