/* Giving a CQ's consumer the event that it is owed, with no daemon if that can be done. */
#pragma once

#include "preload/datapath/destination.h"
#include "preload/objects/cq.h"

/* For a CQ of this process, whose ring the caller keeps from moving. False if the daemon must. */
bool wake_own_consumer(struct cq *cq);
/*
 * After a request whose pushes left an event owed, with the send lock held and outside a call.
 * `destination` is NULL if the request pushed only its own completion.
 */
COLD void wake_consumers(struct qp *qp, struct destination *destination);
