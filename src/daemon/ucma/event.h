/* The events that wait for a program to read them. */
#pragma once

#include "daemon/ucma/state.h"

/* Queues an event, which the caller may then fill in. */
struct ucma_event *ucma_event_add(struct ucma_id *id, enum rdma_cm_event_type type, int status);
/* The same with an event that is `held` until ucma_events_release(). */
struct ucma_event *ucma_event_add_held(struct ucma_id *id, enum rdma_cm_event_type type,
				       int status);
void ucma_events_release(struct ucma_file *file);
/* The event that the program would read now, or NULL. */
struct ucma_event *ucma_event_next(const struct ucma_file *file);
void ucma_event_remove(struct ucma_event *event);
/* Takes an event out of the file that its id has left, and queues it in the new one, not held. */
void ucma_event_move(struct ucma_event *event, struct ucma_file *old);
