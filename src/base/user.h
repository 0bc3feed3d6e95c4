#pragma once

#include <sys/syscall.h>
#include <unistd.h>

/* The effective user as the kernel knows it. Under fakeroot, geteuid() says 0. */
static inline uid_t true_user(void)
{
	return syscall(SYS_geteuid);
}
