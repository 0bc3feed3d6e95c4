/* recvmsg() and sendmsg() for the TCP sockets that we know. They take the lock, and set errno. */
#pragma once

#include <sys/socket.h>

#include "sockets/descriptors.h"

/* Whether the program's I/O on this descriptor is for the functions below. */
static inline bool is_transferred(int fd)
{
	return checked_kind(fd) >= KIND_SWITCHED;
}

/* A message that `follows` another of the same call leaves any error for the next call. */
ssize_t transfer_receive(int fd, struct msghdr *message, int flags, bool follows);
ssize_t transfer_send(int fd, const struct msghdr *message, int flags);

/* Around other system calls that move bytes on a socket that is in the kernel's hands. */
bool transfer_may_send(int fd);
ssize_t transfer_count_sent(int fd, ssize_t result);
ssize_t transfer_count_received(int fd, ssize_t result);

/* connection_hand_back() for a hook, which holds no lock. */
void hand_back(int fd, const char *reason);
/* The same for connection_try_hand_back(). False if only the hooks can move its bytes. */
bool try_hand_back(int fd, const char *reason);
