/* What the kernel's scheduler is doing with a client's process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* In nanoseconds, for all its threads. That of a running thread may lag. 0 if it is not known. */
uint64_t scheduling_cpu_time(pid_t pid);
/* Whether some thread of it is running, or waiting for a CPU. */
bool scheduling_is_runnable(pid_t pid);
