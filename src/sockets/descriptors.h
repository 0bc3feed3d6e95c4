/* What each descriptor of the process is to us. */
#pragma once

#include "sockets/process.h"

enum {
	MAX_DESCRIPTORS = 1 << 20
};

enum kind {
	KIND_FOREIGN,	  /* none of our business */
	KIND_PRIVATE,	  /* ours; with a connection, if it is that of a closed one */
	KIND_EPOLL,	  /* has a set */
	KIND_UNCONNECTED, /* a TCP socket that may yet connect; has a connection */
	KIND_SWITCHED,	  /* has a connection, which has a stream */
	KIND_TCP,	  /* left to the kernel for good; we only count its bytes */
	KIND_FORBIDDEN,	  /* the same under --require-rdma: moving a byte is an error */
	KIND_DESERTED,	  /* as KIND_TCP, but the peer has closed: bytes sent do not count */
};

struct descriptor {
	_Atomic enum kind kind;
	union {
		struct connection *connection;
		struct epoll_set *set;
		const char *reason; /* why it is on TCP */
	};
};

extern struct descriptor descriptors[MAX_DESCRIPTORS];
/* No descriptor from here on has ever been anything but foreign. */
extern atomic_int descriptors_end;

static inline enum kind kind_of(int fd)
{
	if ((unsigned)fd >= MAX_DESCRIPTORS)
		return KIND_FOREIGN;
	return atomic_load_explicit(&descriptors[fd].kind, memory_order_relaxed);
}

/* For the hooks, which hold no lock yet: to our own calls, everything is foreign. */
static inline enum kind hooked_kind(int fd)
{
	return inside ? KIND_FOREIGN : kind_of(fd);
}

static inline struct connection *switched(int fd)
{
	return kind_of(fd) == KIND_SWITCHED ? descriptors[fd].connection : NULL;
}

void descriptor_set(int fd, enum kind kind, const void *object);
/* The program is about to close `fd`, or has closed it unseen. */
void descriptor_release(int fd, bool still_open);
/* `copy` has just become a duplicate of `fd`. */
void descriptor_copy(int fd, int copy);
/* The first descriptor from `start` on that the program has for a connection or a set, or -1. */
int descriptor_find(const void *object, int start);

/* Returns a private duplicate, clear of the numbers that programs expect to get. */
int private_dup(int fd);
/* Takes a new descriptor, or the -1 of a failed call, and makes it private under another number. */
int private_adopt(int fd);
void private_close(int fd);

/*
 * Programs pick small numbers for dup2(), and the descriptors that rdma-core makes for us cannot
 * be renumbered. So while it makes them, the small numbers that are free are taken.
 */
void small_numbers_take(void);
void small_numbers_free(void);
