/*
 * Calls that move a socket's bytes where no hook sees them. They take the connection back to TCP.
 * If that cannot be done now, because the peer is stopped or has gone, they work through the hooks.
 */
#include <errno.h>
#include <pthread.h>
#include <sys/param.h>

#include "sockets/libc.h"
#include "sockets/transfer.h"

enum {
	/* The least that a pipe holds. */
	SPLICE_PIECE = 4096
};

struct splicing {
	int from, to;
	size_t length;
	unsigned flags;
	int pipe[2];
};

/* These two take from their source only as much as has gone on. */

static ssize_t splice_from_socket(const struct splicing *s)
{
	char piece[SPLICE_PIECE];
	ssize_t length = recv(s->from, piece, s->length, MSG_PEEK);

	if (length > 0)
		length = write(s->pipe[1], piece, length);
	if (length > 0)
		length = NEXT(splice)(s->pipe[0], NULL, s->to, NULL, length, s->flags);
	return length > 0 ? recv(s->from, piece, length, 0) : length;
}

static ssize_t splice_to_socket(const struct splicing *s)
{
	char piece[SPLICE_PIECE];
	ssize_t length = tee(s->from, s->pipe[1], s->length, s->flags);

	if (length > 0)
		length = read(s->pipe[0], piece, length);
	if (length > 0)
		length = send(s->to, piece, length, 0);
	return length > 0 ? read(s->from, piece, length) : length;
}

static void close_pipe(void *ends)
{
	int saved_errno = errno;

	close(((int *)ends)[0]);
	close(((int *)ends)[1]);
	errno = saved_errno;
}

static ssize_t splice_by_hooks(struct splicing *splicing,
			       ssize_t (*move)(const struct splicing *splicing))
{
	ssize_t result;

	if (pipe2(splicing->pipe, O_CLOEXEC))
		return -1;
	pthread_cleanup_push(close_pipe, splicing->pipe);
	result = move(splicing);
	pthread_cleanup_pop(true);
	return result;
}

static bool is_pipe(int fd)
{
	return fcntl(fd, F_GETPIPE_SZ) > 0;
}

EXPORT ssize_t splice(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t length,
		      unsigned flags)
{
	struct splicing splicing = { from, to, MIN(length, SPLICE_PIECE), flags };
	/* Any other use is for the kernel to refuse. */
	bool is_sound = !from_offset && !to_offset && length;

	if (!try_hand_back(from, "it was given to splice()") && is_sound && is_pipe(to))
		return splice_by_hooks(&splicing, splice_from_socket);
	if (!try_hand_back(to, "it was given to splice()") && is_sound && is_pipe(from))
		return splice_by_hooks(&splicing, splice_to_socket);
	if (is_transferred(to) && !transfer_may_send(to))
		return -1;
	ssize_t result = NEXT(splice)(from, from_offset, to, to_offset, length, flags);

	return transfer_count_received(from, transfer_count_sent(to, result));
}

static ssize_t read_for_stdio(void *fd, char *buffer, size_t length)
{
	return read((intptr_t)fd, buffer, length);
}

static ssize_t write_for_stdio(void *fd, const char *buffer, size_t length)
{
	size_t done = 0;

	for (ssize_t sent; done < length; done += sent)
		if ((sent = write((intptr_t)fd, buffer + done, length - done)) < 0)
			break;
	return done;
}

static int seek_for_stdio(void *fd, off64_t *offset, int whence)
{
	errno = ESPIPE;
	return -1;
}

static int close_for_stdio(void *fd)
{
	return close((intptr_t)fd);
}

EXPORT FILE *fdopen(int fd, const char *mode)
{
	const cookie_io_functions_t hooks = { read_for_stdio, write_for_stdio, seek_for_stdio,
					      close_for_stdio };
	FILE *file;

	if (try_hand_back(fd, "it was given to stdio"))
		return is_transferred(fd) && !transfer_may_send(fd) ? NULL : NEXT(fdopen)(fd, mode);
	file = fopencookie((void *)(intptr_t)fd, mode, hooks);
	/* For fileno(). */
	if (file)
		file->_fileno = fd;
	return file;
}
