/* The program's side of the emulated devices: see ipc/device.h. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "ipc/device.h"

/* The device number of an emulated descriptor, or 0 for any other. Keeps errno. */
dev_t device_number(int fd);
/* Says that the number has come to mean another file. */
void device_forget(int fd);

/* These return what the system call would, and set errno. */
int device_open(const char *name, int flags);
int device_call(int fd, enum device_operation operation, const void *address, size_t length);
