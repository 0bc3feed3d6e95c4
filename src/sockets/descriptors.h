/* What each descriptor of the process is to us. */
#pragma once

#include <stddef.h>

#include "sockets/process.h"

enum {
	MAX_DESCRIPTORS = 1 << 20
};

enum kind {
	KIND_FOREIGN,	  /* none of our business */
	KIND_PRIVATE,	  /* ours; with a connection, if it is that of a closed one */
	KIND_LIBRARY,	  /* made by a library that we called, for its own use */
	KIND_EPOLL,	  /* has a set */
	KIND_UNCONNECTED, /* a TCP socket that may yet connect; has a connection */
	KIND_SWITCHED,	  /* has a connection, which has a stream */
	KIND_TCP,	  /* left to the kernel for good; we only count its bytes */
	KIND_FORBIDDEN,	  /* the same under --require-rdma: moving a byte is an error */
	KIND_DESERTED,	  /* as KIND_TCP, but the peer has closed: bytes sent do not count */
	KIND_INHERITED,	  /* KIND_TCP to be; see heir.h */
};

struct descriptor {
	_Atomic enum kind kind;
	atomic_int error;	 /* see descriptor_keep_error() */
	_Atomic uint64_t cookie; /* of a socket, from KIND_UNCONNECTED on */
	union {
		struct connection *connection;
		struct epoll_set *set;
		const char *reason; /* why it is on TCP */
	};
};

extern struct descriptor descriptors[MAX_DESCRIPTORS];
/* No descriptor from here on has ever been anything but foreign. */
extern atomic_int descriptors_end;

/* The acquire pairs with descriptor_set(), for the hooks that read the rest with no lock. */
static inline enum kind kind_of(int fd)
{
	if ((unsigned)fd >= MAX_DESCRIPTORS)
		return KIND_FOREIGN;
	return atomic_load_explicit(&descriptors[fd].kind, memory_order_acquire);
}

/* For the hooks, which hold no lock yet: to our own calls, everything is foreign. */
static inline enum kind hooked_kind(int fd)
{
	return inside ? KIND_FOREIGN : kind_of(fd);
}

/* The kernel's number for the socket, which it never uses again. 0 for anything else. */
uint64_t socket_cookie(int fd);
/*
 * Whether a socket of ours has been closed where no hook saw it, as by a system call in assembly.
 * Costs a system call, and needs no lock.
 */
bool descriptor_is_stale(int fd);
/* hooked_kind(), having first forgotten a stale descriptor. May take the lock. */
enum kind checked_kind(int fd);

static inline bool is_hidden(enum kind kind)
{
	return kind == KIND_PRIVATE || kind == KIND_LIBRARY;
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

/*
 * The kernel tells a socket's error once. If a call that had to return a count got it, it is kept
 * here for the next call. These need no lock.
 */
void descriptor_keep_error(int fd, int error);
int descriptor_take_error(int fd);

/*
 * Programs close all descriptors that they do not know, so those of rdma-core and the watch must be
 * hidden like our own. The hooks pass these any descriptor that is made or closed `inside`.
 */
int library_descriptor_made(int fd);
void library_descriptor_closed(int fd);
/* In a forked child they are of no use to us. */
void descriptors_after_fork(void);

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
