/*
 * An heir is a program that gets a socket through exec. It knows nothing of the stream, so it needs
 * the connection to be back on TCP, and that takes an answer from the peer. If the peer is stopped,
 * the heir starts anyway, since most never touch the socket. The socket is then marked, and the
 * heir's calls on it wait until a process that has the stream has finished the return. Under
 * --require-rdma there is no return, and those calls fail the connection.
 *
 * The mark is a setting of the open file, which all holders share. None of these needs a lock.
 */
#pragma once

#include <stdint.h>

void heir_hold(int fd);
void heir_release(int fd);
/* For a KIND_INHERITED descriptor. Returns 0, -EAGAIN at the deadline, or another errno. */
int heir_await(int fd, uint64_t deadline);
