/* What the kernel's scheduler is doing with a client's process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* In nanoseconds, for all its threads. That of a running thread may lag. 0 if it is not known. */
uint64_t scheduling_cpu_time(pid_t pid);
/* Whether some thread of it is running, or waiting for a CPU. */
bool scheduling_is_runnable(pid_t pid);
/*
 * Whether it wants a CPU, and has had too little of one to look at anything since its CPU time was
 * `then`. On a busy machine that says nothing about the program.
 */
bool scheduling_is_starved(pid_t pid, uint64_t then);
/* Whether all its threads sleep, and one of them in poll(), select() or epoll_wait(). */
bool scheduling_sleeps_in_poll(pid_t pid);
