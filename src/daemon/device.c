#include "daemon/device.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/core.h"
#include "daemon/loop.h"

struct open_file {
	struct device_file file;
	gint64 inode;  /* of the visible socket */
	ev_io watcher; /* of the daemon's end */
	bool opening;  /* the driver's open said DEVICE_WAIT */
	bool ready;
	bool signalled; /* the visible socket holds bytes */
	bool abandoned; /* its last descriptor has gone, on a crashed host */
};

struct call {
	struct device_call public;
	const struct device_request *request;
	struct message *message;
	struct open_file *other; /* that of the second descriptor */
	int32_t wanted_fd;
};

struct device_driver *device_drivers;

static GHashTable *files; /* by inode */

void device_register(struct device_driver *driver)
{
	driver->next = device_drivers;
	device_drivers = driver;
}

static struct open_file *file_behind(int fd)
{
	struct stat status;

	if (!files || fstat(fd, &status) || !S_ISSOCK(status.st_mode))
		return NULL;
	return g_hash_table_lookup(files, &(gint64){ status.st_ino });
}

/* If the socket is full, it has hundreds of edges that nobody has answered with a call. */
void device_wake(struct device_file *file)
{
	struct open_file *open = container_of(file, struct open_file, file);

	open->ready = true;
	open->signalled |= send(open->watcher.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

void device_set_ready(struct device_file *file, bool ready)
{
	struct open_file *open = container_of(file, struct open_file, file);

	open->ready = ready;
	if (ready && !open->signalled)
		device_wake(file);
}

/*
 * Leaves one byte in the visible socket if the file is ready, and none if not. The bytes are
 * counted afresh, since a read that no hook saw may have had some.
 */
static void settle_readiness(struct open_file *open, int visible)
{
	int held = 0;

	if (!open->signalled)
		return;
	ioctl(visible, FIONREAD, &held);
	if (held > open->ready) {
		g_autofree char *spare = g_malloc(held);

		recv(visible, spare, held - open->ready, MSG_DONTWAIT);
	}
	open->signalled = held && open->ready;
	device_set_ready(&open->file, open->ready);
}

static void file_free(struct open_file *open)
{
	g_hash_table_remove(files, &open->inode);
	ev_io_stop(EV_DEFAULT, &open->watcher);
	close(open->watcher.fd);
	g_free(open);
}

static void file_close(struct open_file *open)
{
	if (open->file.driver->close)
		open->file.driver->close(&open->file);
	file_free(open);
}

static void hung_up(struct ev_loop *loop, ev_io *watcher, int events)
{
	struct open_file *open = container_of(watcher, struct open_file, watcher);
	char stray[256];
	ssize_t size = recv(watcher->fd, stray, sizeof(stray), MSG_DONTWAIT);

	if (size > 0 || (size < 0 && errno == EAGAIN))
		return;
	if (open->file.host->state == HOST_CRASHED) {
		open->abandoned = true;
		ev_io_stop(loop, watcher);
	} else {
		file_close(open);
	}
}

static int name_socket(int fd, unsigned int major, unsigned int minor)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int length = g_snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, DEVICE_SOCKET_FORMAT,
				major, minor, g_random_int(), g_random_int());

	return bind(fd, (struct sockaddr *)&name,
		    offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

/* Returns the visible socket, or a negative errno. */
static int file_new(const struct device_file *file, struct open_file **result)
{
	unsigned int minor = file->driver->minor + (file->port ? file->port->number - 1 : 0);
	struct stat status;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	if (name_socket(ends[1], file->driver->major, minor) || fstat(ends[1], &status)) {
		int err = -errno;

		close(ends[0]);
		close(ends[1]);
		return err;
	}

	struct open_file *open = g_new0(struct open_file, 1);

	open->file = *file;
	open->inode = status.st_ino;
	if (!files)
		files = g_hash_table_new(g_int64_hash, g_int64_equal);
	g_hash_table_insert(files, &open->inode, open);
	ev_io_init(&open->watcher, hung_up, ends[0], EV_READ);
	/* A close is seen before any request that the program made after it. */
	ev_set_priority(&open->watcher, 1);
	ev_io_start(EV_DEFAULT, &open->watcher);
	*result = open;
	return ends[1];
}

char *device_file_name(const struct device_driver *driver, const struct host *host,
		       unsigned int index)
{
	if (driver->infiniband_only && fabric.options.link != SUBNET_INFINIBAND)
		return NULL;
	if (driver->per_port && host->device_removed)
		return NULL;
	if (!driver->per_port)
		return index ? NULL : g_strdup(driver->name);
	return host_port(host, index + 1) ? g_strdup_printf("%s%u", driver->name, index) : NULL;
}

static bool look_up(const char *wanted, struct device_file *file)
{
	for (file->driver = device_drivers; file->driver; file->driver = file->driver->next) {
		for (unsigned int i = 0;; i++) {
			g_autofree char *name = device_file_name(file->driver, file->host, i);

			if (!name)
				break;
			file->port = file->driver->per_port ? host_port(file->host, i + 1) : NULL;
			if (g_str_equal(name, wanted))
				return true;
		}
	}
	return false;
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
		settle_readiness(open, visible);
	return result;
}

static void serve_open(struct call *call, size_t name_length)
{
	struct client *client = call->public.client;
	g_autofree char *name = g_strndup((const char *)call->request->data, name_length);
	struct device_file file = { .host = client->host, .pid = client->pid };
	struct open_file *open = NULL;
	int visible = look_up(name, &file) ? file_new(&file, &open) : -ENOENT;

	if (!open) {
		client_reply(client, visible, NULL, 0, NULL, 0);
		return;
	}

	int result = try_open(call, open, visible);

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
	default:
		return -EINVAL;
	}
}

static int serve_call(struct call *call, size_t inline_length)
{
	const struct message *message = call->message;
	struct open_file *open = message->fd_count ? file_behind(message->fds[0]) : NULL;

	/* It may be a file of another fabric, or from before the host lost power. */
	if (!open || open->file.host->state != HOST_RUNNING)
		return -ENODEV;
	if (open->opening != (call->request->operation == DEVICE_REOPEN))
		return -EINVAL;
	if (open->opening)
		return try_open(call, open, message->fds[0]);
	call->public.file = &open->file;
	call->other = message->fd_count > 1 ? file_behind(message->fds[1]) : NULL;

	int result = call_driver(call, inline_length);

	settle_readiness(open, message->fds[0]);
	if (call->other)
		settle_readiness(call->other, message->fds[1]);
	return result;
}

int device_resolve_fd(struct device_call *public, int fd, struct device_file **file)
{
	struct call *call = container_of(public, struct call, public);
	struct open_file *other = call->other;

	if (fd < 0)
		return -EBADF;
	if (call->message->fd_count < 2 || call->request->other_fd != fd) {
		call->wanted_fd = fd;
		return DEVICE_NEED_FD;
	}
	if (!other || other->opening || other->file.driver != public->file->driver ||
	    other->file.host != public->file->host)
		return -EINVAL;
	*file = &other->file;
	return 0;
}

void device_serve(struct client *client, struct message *message)
{
	struct call call = { .public.client = client,
			     .request = (const void *)message->body,
			     .message = message };

	if (message->length < sizeof(*call.request)) {
		client_fail(client, "its call on a device is too short");
		return;
	}

	size_t inline_length = message->length - sizeof(*call.request);

	if (call.request->operation == DEVICE_OPEN) {
		serve_open(&call, inline_length);
		return;
	}
	if (call.request->operation == DEVICE_GET_INDEX) {
		const struct host *host = client->host;

		client_reply(client, host->device_removed ? -ENODEV : (int)host->device_index, NULL,
			     0, NULL, 0);
		return;
	}

	int result = serve_call(&call, inline_length);

	client_reply(client, result, &call.wanted_fd, sizeof(call.wanted_fd), NULL, 0);
}

static bool is_finished(const struct open_file *open)
{
	const struct host *host = open->file.host;

	return open->abandoned || host->state == HOST_OFF ||
	       (open->file.port && host->device_removed);
}

/* With no host: every file. */
static void close_finished_files(const struct host *host)
{
	GList *all = files ? g_hash_table_get_values(files) : NULL;

	for (GList *link = all; link; link = link->next) {
		struct open_file *open = link->data;

		if (!host || (open->file.host == host && is_finished(open)))
			file_close(open);
	}
	g_list_free(all);
}

void devices_follow_host(struct host *host)
{
	if (host->state != HOST_CRASHED)
		close_finished_files(host);
}

void devices_close(void)
{
	close_finished_files(NULL);
}
