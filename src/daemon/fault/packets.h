/* The link's filter: the faults that act on packets. */
#pragma once

#include "daemon/fault/state.h"

void packets_start(struct faults *faults);
void packets_stop(struct faults *faults);
/* Lets go of the frames that were held back until a fault had struck. */
void packets_release_held(struct faults *faults);
