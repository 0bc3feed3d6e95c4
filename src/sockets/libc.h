/* The functions that this library stands in front of, as the next library in line defines them. */
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
/* Exports `name` as another name of a hook. */
#define ALIAS(name, hook) EXPORT extern __typeof__(hook)(name) __attribute__((alias(#hook)))

void *libc_find(void *_Atomic *cache, const char *name);

/* Looked up at first use, because other libraries' constructors call the hooks before ours runs. */
#define NEXT(name)                                                                                 \
	__extension__({                                                                            \
		static void *_Atomic next_;                                                        \
		void *known_ = next_;                                                              \
		(__typeof__(&(name)))(known_ ?: libc_find(&next_, #name));                         \
	})

/* glibc's answer to a failed check of _FORTIFY_SOURCE. */
_Noreturn void __chk_fail(void);
