/* The program's side of the emulated devices: see ipc/device.h. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "ipc/device.h"

/* A descriptor, and what its name says. */
struct device_fd {
	int fd;
	dev_t number;
	uint64_t nonce;
};

/* Whether the descriptor is an emulated device; if so, describes it. Keeps errno. */
bool device_identify(int fd, struct device_fd *device);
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
int device_call(const struct device_fd *device, enum device_operation operation,
		const void *address, size_t length);

/* Fills in the host's adapters, and returns how many. There are none once the daemon has gone. */
int device_list(struct device_listing listings[static HOST_MAX_PORTS]);
