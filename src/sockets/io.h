/* What a switched socket does for the program without waiting. All need the stream's lock. */
#pragma once

#include "sockets/connection.h"

/*
 * These two move the cursor and return how far. Otherwise they give 0 at the end of the stream,
 * -EAGAIN, another errno, or one of these:
 */
enum {
	IO_FAILED = -5000,    /* see io_take_error() */
	IO_IN_KERNEL = -5001, /* the caller is to make the system call itself */
};

ssize_t io_receive(struct connection *connection, struct cursor *to, int flags);
ssize_t io_send(struct connection *connection, struct cursor *from, int flags);

/* The error of a failed connection the first time, and after that 0. */
int io_take_error(struct connection *connection);
bool io_is_writable(const struct connection *connection);
/* A peek has found too little. Returns whether waiting could bring more. */
bool io_expect_more(struct connection *connection);
int io_unread(struct connection *connection);
int io_unsent(struct connection *connection);
int io_shutdown(struct connection *connection, int how);

/* The poll events that hold now. This one takes the stream's lock, and counts as a use. */
int io_poll(struct connection *connection);

static inline int with_synonyms(int events)
{
	return events | (events & POLLIN ? POLLRDNORM : 0) | (events & POLLOUT ? POLLWRNORM : 0);
}
