/* A position in the program's I/O vector. */
#pragma once

#include <stddef.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/uio.h>

struct cursor {
	const struct iovec *part;
	size_t offset; /* in *part */
	size_t left;   /* in all parts */
};

/* The next unbroken run of at most `limit` bytes. Something must be left. */
static inline struct iovec cursor_run(struct cursor *cursor, size_t limit)
{
	while (cursor->offset >= cursor->part->iov_len)
		cursor->offset -= cursor->part++->iov_len;
	return (struct iovec){ (char *)cursor->part->iov_base + cursor->offset,
			       MIN(limit, cursor->part->iov_len - cursor->offset) };
}

/* A message of all that is left, if that is within `limit` and starts a part; else of one run. */
static inline struct msghdr cursor_message(struct cursor *cursor, size_t limit, struct iovec *run)
{
	size_t count = 0;

	*run = cursor_run(cursor, MIN(limit, cursor->left));
	if (cursor->offset || cursor->left > limit)
		return (struct msghdr){ .msg_iov = run, .msg_iovlen = 1 };
	for (size_t length = 0; length < cursor->left; count++)
		length += cursor->part[count].iov_len;
	return (struct msghdr){ .msg_iov = (struct iovec *)cursor->part, .msg_iovlen = count };
}

static inline void cursor_skip(struct cursor *cursor, size_t length)
{
	cursor->offset += length;
	cursor->left -= length;
}

static inline void cursor_gather(struct cursor *cursor, char *to, size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec run = cursor_run(cursor, length - done);

		memcpy(to + done, run.iov_base, run.iov_len);
		cursor_skip(cursor, run.iov_len);
		done += run.iov_len;
	}
}

static inline void cursor_scatter(struct cursor *cursor, const char *from, size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec run = cursor_run(cursor, length - done);

		memcpy(run.iov_base, from + done, run.iov_len);
		cursor_skip(cursor, run.iov_len);
		done += run.iov_len;
	}
}
