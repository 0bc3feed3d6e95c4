/*
 * What weft uses of glibc 2.36 that glibc 2.28 lacks. For any glibc between, the build includes
 * this first in every source, and looks in this directory for the headers that the system does not
 * have.
 *
 * A build for an old glibc must also do everything under a new one. So no feature depends on the
 * version of the headers: tests/e2e/test_dist.py checks that the libraries export the same hooks.
 */
#pragma once

#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* These numbers are the same on every architecture. */
#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438
#endif
#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif
#ifndef MADV_COLD
#define MADV_COLD 20
#define MADV_PAGEOUT 21
#endif
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif

uint32_t arc4random(void);

#if !__GLIBC_PREREQ(2, 35)
struct epoll_event;
/* Only hooked. */
int epoll_pwait2(int epoll, struct epoll_event *events, int count, const struct timespec *timeout,
		 const sigset_t *mask);
#endif

#if !__GLIBC_PREREQ(2, 34)
#define CLOSE_RANGE_UNSHARE (1U << 1)

void closefrom(int first);
/* Only hooked. */
int close_range(unsigned int first, unsigned int last, int flags);
int execveat(int directory, const char *path, char *const arguments[], char *const environment[],
	     int flags);
#endif

#if !__GLIBC_PREREQ(2, 32)
const char *sigabbrev_np(int number);
const char *strerrorname_np(int error);
#endif

#if !__GLIBC_PREREQ(2, 30)
#define UDP_SEGMENT 103
#define UDP_GRO 104

pid_t gettid(void);
int tgkill(pid_t process, pid_t thread, int number);
#endif
