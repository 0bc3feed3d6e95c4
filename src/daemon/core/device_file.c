#include "daemon/core/device_file.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
	FEW_BYTES = 32 /* far fewer than fill a socket, after which an event would be no edge */
};

/*
 * Each is a pair of sockets. The *visible* one is the program's descriptor. It is readable while it
 * holds bytes, which the daemon sends from its own end.
 */
struct open_file {
	struct device_file file; /* first, so that the table holds both */
	struct device_files *files;
	gint64 inode;	/* of the visible socket */
	uint64_t nonce; /* in its name */
	ev_io watcher;	/* of the daemon's end */
	bool opening;	/* the driver's open said DEVICE_WAIT */
	bool ready;
	unsigned int bytes; /* that the visible socket holds */
	bool frozen;
	bool abandoned; /* its last descriptor has gone while it was frozen */
};

struct call {
	struct device_call public;
	const struct device_request *request;
	struct message *message;
	struct open_file *other; /* that of the second descriptor */
	struct device_reply reply;
};

static struct open_file *file_behind(const struct device_files *files, int fd)
{
	struct stat status;

	if (fstat(fd, &status) || !S_ISSOCK(status.st_mode))
		return NULL;
	return g_hash_table_lookup(files->by_inode, &(gint64){ status.st_ino });
}

uint64_t device_file_nonce(const struct device_file *file)
{
	return container_of(file, struct open_file, file)->nonce;
}

/* If the socket is full, it already holds hundreds of wake-ups, and one more adds nothing. */
void device_file_wake(struct device_file *file)
{
	struct open_file *open = container_of(file, struct open_file, file);

	open->ready = true;
	open->bytes += send(open->watcher.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

void device_file_set_ready(struct device_file *file, bool ready)
{
	struct open_file *open = container_of(file, struct open_file, file);

	open->ready = ready;
	if (ready && !open->bytes)
		device_file_wake(file);
}

/*
 * Leaves one byte in the visible socket if the file is ready, and none if not. The bytes are
 * counted afresh, since a read that no hook saw may have had some.
 */
static void sync_readiness(struct open_file *open, int visible)
{
	int held = 0;

	if (!open->bytes)
		return;
	ioctl(visible, FIONREAD, &held);
	if (held > open->ready) {
		g_autofree char *spare = g_malloc(held);

		recv(visible, spare, held - open->ready, MSG_DONTWAIT);
	}
	open->bytes = held && open->ready;
	device_file_set_ready(&open->file, open->ready);
}

static void file_free(struct open_file *open)
{
	g_hash_table_remove(open->files->by_inode, &open->inode);
	g_hash_table_remove(open->files->by_nonce, &open->nonce);
	ev_io_stop(open->files->loop->ev, &open->watcher);
	close(open->watcher.fd);
	g_free(open);
}

void device_file_close(struct device_file *file)
{
	if (file->driver->close)
		file->driver->close(file);
	file_free(container_of(file, struct open_file, file));
}

static void hung_up(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct open_file *open = container_of(watcher, struct open_file, watcher);
	char stray[256];
	ssize_t size = recv(watcher->fd, stray, sizeof(stray), MSG_DONTWAIT);

	if (size > 0 || (size < 0 && errno == EAGAIN))
		return;
	if (open->frozen) {
		open->abandoned = true;
		ev_io_stop(loop, watcher);
	} else {
		device_file_close(&open->file);
	}
}

static int name_socket(int fd, unsigned int major, unsigned int minor, uint64_t nonce)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int length = g_snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, DEVICE_SOCKET_FORMAT,
				major, minor, nonce);

	return bind(fd, (struct sockaddr *)&name,
		    offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

/* Returns the visible socket, or a negative errno. */
static int file_new(struct device_files *files, const struct device_file *file, unsigned int minor,
		    struct open_file **result)
{
	uint64_t nonce = (uint64_t)g_random_int() << 32 | g_random_int();
	struct stat status;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	if (name_socket(ends[1], file->driver->major, minor, nonce) || fstat(ends[1], &status)) {
		int err = -errno;

		close(ends[0]);
		close(ends[1]);
		return err;
	}

	struct open_file *open = g_new0(struct open_file, 1);

	open->file = *file;
	open->inode = status.st_ino;
	open->nonce = nonce;
	open->files = files;
	g_hash_table_insert(files->by_nonce, &open->nonce, open);
	g_hash_table_insert(files->by_inode, &open->inode, open);
	ev_io_init(&open->watcher, hung_up, ends[0], EV_READ);
	/* A close is seen before any request that the program made after it. */
	ev_set_priority(&open->watcher, 1);
	ev_io_start(files->loop->ev, &open->watcher);
	*result = open;
	return ends[1];
}

/* With an error, the file is gone. */
static int try_open(struct call *call, struct open_file *open, int visible)
{
	call->public.file = &open->file;

	int result = open->file.driver->open ? open->file.driver->open(&call->public) : 0;

	open->opening = result == DEVICE_WAIT;
	if (result && !open->opening)
		file_free(open);
	else
		sync_readiness(open, visible);
	return result;
}

void device_files_open(struct device_files *files, struct client *client,
		       const struct device_file *file, unsigned int minor)
{
	struct call call = { .public.client = client };
	struct open_file *open = NULL;
	int visible = file_new(files, file, minor, &open);

	if (visible == -EMFILE) {
		client_reply_out_of_descriptors(client);
		return;
	}
	if (!open) {
		client_reply(client, visible, NULL, 0, NULL, 0);
		return;
	}

	int result = try_open(&call, open, visible);

	client_reply(client, result, NULL, 0, &visible, !result || result == DEVICE_WAIT);
	close(visible);
}

static int serve_write(struct call *call, size_t inline_length)
{
	const struct device_driver *driver = call->public.file->driver;
	const struct device_request *request = call->request;

	if (!driver->write || request->length > DEVICE_MAX_WRITE)
		return -EINVAL;
	if (request->length == inline_length)
		return driver->write(&call->public, request->data, inline_length);

	g_autofree void *data = g_malloc(request->length + 1);
	int err = client_read_memory(call->public.client, request->address, data, request->length);

	return err ? err : driver->write(&call->public, data, request->length);
}

static int call_driver(struct call *call, size_t inline_length)
{
	const struct device_driver *driver = call->public.file->driver;
	const struct device_request *request = call->request;

	switch (request->operation) {
	case DEVICE_READ:
		return driver->read ? driver->read(&call->public, request->address, request->length)
				    : -EINVAL;
	case DEVICE_WRITE:
		return serve_write(call, inline_length);
	case DEVICE_IOCTL:
		return driver->ioctl
			       ? driver->ioctl(&call->public, request->length, request->address)
			       : -ENOTTY;
	case DEVICE_SYNC:
		return 0;
	default:
		return -EINVAL;
	}
}

/* Anyone can read a socket's name, so a guest must show the descriptor of another's file. */
static int serve_by_nonce(const struct device_files *files, struct call *call, size_t inline_length)
{
	const struct client *client = call->public.client;
	struct open_file *open = g_hash_table_lookup(files->by_nonce, &call->request->nonce);

	if (!open || open->frozen || open->opening ||
	    (client->guest && open->file.opener.client_id != client->id))
		return DEVICE_NEED_FD;
	call->public.file = &open->file;

	int result = call_driver(call, inline_length);

	call->reply.holds_stale_bytes = open->bytes > (open->ready ? FEW_BYTES : 0);
	return result;
}

static int serve_call(const struct device_files *files, struct call *call, size_t inline_length)
{
	const struct message *message = call->message;
	struct open_file *open = file_behind(files, message->fds[0]);

	/* It may be a file of another fabric, or from before the host lost power. */
	if (!open || open->frozen)
		return -ENODEV;
	if (open->opening != (call->request->operation == DEVICE_REOPEN))
		return -EINVAL;
	if (open->opening)
		return try_open(call, open, message->fds[0]);
	call->public.file = &open->file;
	call->other = message->fd_count > 1 ? file_behind(files, message->fds[1]) : NULL;

	int result = call_driver(call, inline_length);

	sync_readiness(open, message->fds[0]);
	if (call->other)
		sync_readiness(call->other, message->fds[1]);
	return result;
}

int device_file_resolve_fd(struct device_call *public, int fd, struct device_file **file)
{
	struct call *call = container_of(public, struct call, public);
	struct open_file *other = call->other;

	if (fd < 0)
		return -EBADF;
	if (call->message->fd_count < 2 || call->request->other_fd != fd) {
		call->reply.other_fd = fd;
		return DEVICE_NEED_FD;
	}
	if (!other || other->opening || other->file.driver != public->file->driver ||
	    other->file.host != public->file->host)
		return -EINVAL;
	*file = &other->file;
	return 0;
}

void device_files_call(struct device_files *files, struct client *client, struct message *message)
{
	struct call call = { .public.client = client,
			     .request = (const void *)message->body,
			     .message = message,
			     .reply.other_fd = -1 };

	call.public.caller = (struct device_caller){ client->id, call.request->user };

	int result = (message->fd_count ? serve_call : serve_by_nonce)(
		files, &call, message->length - sizeof(*call.request));

	client_reply(client, result, &call.reply, sizeof(call.reply), NULL, 0);
}

void device_file_set_frozen(struct device_file *file, bool frozen)
{
	struct open_file *open = container_of(file, struct open_file, file);

	open->frozen = frozen;
	if (!frozen && open->abandoned)
		device_file_close(file);
}

void device_files_init(struct device_files *files, struct loop *loop)
{
	*files = (struct device_files){ loop, g_hash_table_new(g_int64_hash, g_int64_equal),
					g_hash_table_new(g_int64_hash, g_int64_equal) };
}

GList *device_files_list(const struct device_files *files)
{
	return g_hash_table_get_values(files->by_inode);
}

void device_files_clear(struct device_files *files)
{
	g_list_free_full(device_files_list(files), (GDestroyNotify)device_file_close);
	g_hash_table_unref(files->by_inode);
	g_hash_table_unref(files->by_nonce);
}
