/* The functions that this library stands in front of. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <wordexp.h>

#include "preload/session.h"

_Static_assert(sizeof(long) == 8, "each function is taken to be the same as its ...64 twin");

/* What _FORTIFY_SOURCE calls in place of the plain function. */
int __open_2(const char *path, int flags);
int __openat_2(int directory, const char *path, int flags);
ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room);
ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
		       __SOCKADDR_ARG from, socklen_t *from_length);
ssize_t __pread_chk(int fd, void *buffer, size_t length, off_t offset, size_t room);
ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room);
ssize_t __readlinkat_chk(int directory, const char *path, char *target, size_t size, size_t room);
int __gethostname_chk(char *name, size_t length, size_t room);
int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room);
char *__realpath_chk(const char *path, char *resolved, size_t room);

/* Declared from glibc 2.39. A build for an older one may run under that. */
__typeof__(posix_spawn) pidfd_spawn, pidfd_spawnp;

/* clang-format off */
#define LIBC_FUNCTIONS(X)                                                                          \
	X(open) X(openat) X(__open_2) X(__openat_2) X(fopen) X(opendir) X(scandir) X(glob)         \
	X(stat) X(lstat) X(fstat) X(fstatat) X(statx) X(access) X(eaccess) X(faccessat) X(chdir)   \
	X(readlink) X(readlinkat) X(realpath) X(__realpath_chk) X(getxattr) X(lgetxattr)           \
	X(listxattr) X(llistxattr)                                                                 \
	X(__readlink_chk) X(__readlinkat_chk) X(freopen) X(statfs) X(statvfs) X(scandirat)         \
	X(ftw) X(nftw) X(fts_open) X(lseek) X(pread) X(__pread_chk) X(fseek) X(rewind)             \
	X(read) X(__read_chk) X(write) X(ioctl) X(dup) X(dup2) X(dup3) X(fcntl)                    \
	X(recvmsg) X(recvmmsg) X(connect) X(sendmsg) X(sendto)                                     \
	X(bind) X(getsockname) X(setsockopt) X(recvfrom) X(__recvfrom_chk)                         \
	X(socket) X(getifaddrs) X(getaddrinfo) X(getnameinfo) X(gethostbyname) X(gethostbyname2)   \
	X(gethostbyname_r) X(gethostbyname2_r) X(gethostbyaddr) X(gethostbyaddr_r)                \
	X(execve) X(execveat) X(fexecve) X(execvpe) X(posix_spawn) X(posix_spawnp) X(system)       \
	X(popen) X(wordexp) X(pidfd_spawn) X(pidfd_spawnp)                                         \
	X(mlockall) X(uname) X(gethostname) X(__gethostname_chk) X(truncate) X(ftruncate)          \
	X(madvise) X(posix_madvise) X(poll) X(__poll_chk) X(epoll_wait) X(epoll_pwait)
/* clang-format on */

#define DECLARE_NEXT(name) extern void *_Atomic next_##name;
LIBC_FUNCTIONS(DECLARE_NEXT)

void *libc_find(void *_Atomic *cache, const char *name);

/* The next definition: libc's, or that of another library that stands in front of it. */
#define NEXT(name) ((__typeof__(&(name)))(next_##name ?: libc_find(&next_##name, #name)))

/* Exports `name` under a second name, whatever the headers say of that one. */
#define EXPORT_ALIAS(name, twin)                                                                   \
	__asm__(".globl " #twin "\n.type " #twin ", %function\n.set " #twin ", " #name)
