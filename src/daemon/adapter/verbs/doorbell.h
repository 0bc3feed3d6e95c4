/* The daemon's end of a process's doorbell. */
#pragma once

#include "daemon/adapter/objects/process.h"

/* Takes over the eventfd. */
void doorbell_start(struct process *process, int fd);
void doorbell_stop(struct process *process);
/* The hook of struct module. */
void doorbells_before_sleep(struct fabric *fabric);
