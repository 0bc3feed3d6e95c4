/* The program's side of the emulated devices: see ipc/device.h. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "ipc/device.h"

/* The device number of an emulated descriptor, or 0 for any other. Keeps errno. */
dev_t device_number(int fd);
/* Says that the number has come to mean another file. */
void device_forget(int fd);
/*
 * A descriptor can arrive where no hook sees it: by io_uring, pidfd_getfd or a raw system call. A
 * command to rdma_cm that went to the bare socket would seem to succeed, so this forgets the number
 * before a write that looks like one.
 */
void device_expect_write(int fd, const void *data, size_t length);

/* These return what the system call would, and set errno. */
int device_open(const char *name, int flags);
int device_call(int fd, enum device_operation operation, const void *address, size_t length);

/* Fills in the host's adapters, and returns how many. There are none once the daemon has gone. */
int device_list(struct device_listing listings[static HOST_MAX_PORTS]);
