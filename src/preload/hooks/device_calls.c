#include "preload/hooks/device_calls.h"

#include <errno.h>
#include <poll.h>
#include <rdma/rdma_user_cm.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

#include "base/user.h"
#include "preload/libc.h"
#include "preload/site.h"

/*
 * Descriptors seen not to be devices, which then cost no system call. Only "no" is remembered: a
 * device is checked at each use, so no close need be seen, and inherited ones are found too.
 * Whatever can give a number to a device must call device_forget().
 */
static atomic_bool ordinary[1 << 16];

static bool is_tracked(int fd)
{
	return (unsigned int)fd < sizeof(ordinary) / sizeof(*ordinary);
}

void device_forget(int fd)
{
	if (is_tracked(fd))
		atomic_store_explicit(&ordinary[fd], false, memory_order_relaxed);
}

static bool examine(int fd, struct device_fd *device)
{
	static const char prefix[] = "\0" DEVICE_SOCKET_PREFIX ":";
	struct sockaddr_un name = { 0 };
	socklen_t size = sizeof(name) - 1;
	char *end;

	if (syscall(SYS_getsockname, fd, &name, &size) || name.sun_family != AF_UNIX ||
	    memcmp(name.sun_path, prefix, sizeof(prefix) - 1))
		return false;

	unsigned int major = strtoul(name.sun_path + sizeof(prefix) - 1, &end, 10);
	unsigned int minor = strtoul(end + !!*end, &end, 10);

	*device = (struct device_fd){ fd, makedev(major, minor), strtoull(end + !!*end, NULL, 16) };
	return true;
}

bool device_identify(int fd, struct device_fd *device)
{
	if (is_tracked(fd) && atomic_load_explicit(&ordinary[fd], memory_order_relaxed))
		return false;

	int cause = errno;
	bool emulated = examine(fd, device);

	if (!emulated && is_tracked(fd))
		atomic_store_explicit(&ordinary[fd], true, memory_order_relaxed);
	errno = cause;
	return emulated;
}

/* The command that the data would be to rdma_cm, or -1 if it is not shaped like one. */
static int cm_command_in(const void *data, size_t length)
{
	struct rdma_ucm_cmd_hdr header;

	if (!data || length <= sizeof(header))
		return -1;
	memcpy(&header, data, sizeof(header));
	return header.cmd <= UINT8_MAX && header.in == length - sizeof(header) ? (int)header.cmd
									       : -1;
}

/*
 * librdmacm has a command and its response in the frame from which it calls write(). Any other
 * pointer may be a bad one, which must give EFAULT.
 */
static bool is_in_callers_frame(uintptr_t address)
{
	enum {
		NEAR = 8192 /* a sanitizer's write() comes between, with a frame of over 2 KiB */
	};

	return address - (uintptr_t)__builtin_frame_address(0) < NEAR;
}

void device_expect_write(int fd, const void *data, size_t length)
{
	if (is_in_callers_frame((uintptr_t)data) && cm_command_in(data, length) >= 0)
		device_forget(fd);
}

static int finish(int result)
{
	if (result >= 0)
		return result;
	errno = -result;
	return -1;
}

/*
 * The only place where a call blocks. The kernel treats it as it would the call itself: it obeys
 * O_NONBLOCK and SA_RESTART, and it is a cancellation point.
 */
static int wait_until_ready(int fd)
{
	char byte;
	ssize_t size = recv(fd, &byte, 1, MSG_PEEK);

	if (size > 0)
		return 0;
	if (size < 0 && errno != ECONNRESET)
		return -errno;
	session_heed_stop();
	return -ENODEV;
}

static int ask(struct message *message, struct device_request *request, const void *data,
	       size_t length, int fd)
{
	struct session *session = session_get();

	if (!session)
		return -errno;
	observer_ids_read(request->observers, session_placement()->observers);
	message_init(message, MSG_DEVICE, request, sizeof(*request));
	if (length)
		memcpy(message->body + sizeof(*request), data, length);
	message->length += length;
	if (fd >= 0)
		message_add_fd(message, fd);
	if (request->other_fd >= 0)
		message_add_fd(message, request->other_fd);
	return session_call(session, message);
}

static struct device_request request_for(enum device_operation operation, const void *address,
					 size_t length)
{
	return (struct device_request){
		operation,
		-1,
		.address = (uintptr_t)address,
		.length = length,
		.user = true_user(),
		.site = *session_placement()->observers ? site_beyond_rdma_core() : 0,
	};
}

/* With no descriptor, the request's nonce names the file. */
static int call_once(int fd, struct device_request *request, struct device_reply *reply)
{
	bool with_data = request->operation == DEVICE_WRITE && request->address &&
			 request->length <= DEVICE_MAX_INLINE;
	struct message message;
	int result;

	message.length = 0;
	result = ask(&message, request, (const void *)(uintptr_t)request->address,
		     with_data ? request->length : 0, fd);
	*reply = (struct device_reply){ .other_fd = -1 };
	if (message.length == sizeof(*reply))
		memcpy(reply, message.body, sizeof(*reply));
	if (result == DEVICE_NEED_FD)
		request->other_fd = reply->other_fd;
	return result;
}

static int call_until_done(int fd, struct device_request request)
{
	for (;;) {
		struct device_reply reply;
		int result = call_once(fd, &request, &reply);

		if (result == DEVICE_NEED_FD)
			continue;
		if (result != DEVICE_WAIT || (result = wait_until_ready(fd)))
			return result;
	}
}

static void abandon(void *fd)
{
	syscall(SYS_close, *(int *)fd);
}

/*
 * As in the kernel, a call that has begun holds its file, even if another thread closes the
 * descriptor: rping ends that way. A process with no descriptor to spare does without.
 */
static int call_holding(int fd, struct device_request request)
{
	int held =
		__libc_single_threaded ? -1 : NEXT(fcntl)(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	int result;

	if (held < 0)
		return call_until_done(fd, request);
	pthread_cleanup_push(abandon, &held);
	result = call_until_done(held, request);
	pthread_cleanup_pop(true);
	return result;
}

static int call_by_nonce(const struct device_fd *device, struct device_request request)
{
	struct device_reply reply;
	int result;

	request.nonce = device->nonce;
	result = call_once(-1, &request, &reply);
	if (result == DEVICE_NEED_FD || result == DEVICE_WAIT)
		return call_holding(device->fd, request);
	if (reply.holds_stale_bytes)
		call_holding(device->fd, request_for(DEVICE_SYNC, NULL, 0));
	return result;
}

/*
 * Progress loops ask for a CM event between two polls of a CQ. If that slept on the daemon, the
 * peer's last message and its disconnection could both arrive meanwhile, and libfabric, for one,
 * would destroy the QP with that message unpolled.
 */
static bool event_is_absent(int fd, size_t length)
{
	return length == sizeof(struct rdma_ucm_cmd_hdr) + sizeof(struct rdma_ucm_get_event) &&
	       (NEXT(fcntl)(fd, F_GETFL) & O_NONBLOCK) && wait_until_ready(fd) == -EAGAIN;
}

static bool copy_answer(const struct foresight *foresight, const struct cm_question *question)
{
	for (int i = 0; i < FORESEEN_ANSWERS; i++) {
		const struct foreseen_answer *answer = &foresight->answers[i];

		if (answer->command == question->command && answer->option == question->option &&
		    answer->size && answer->size <= question->out) {
			memcpy((void *)(uintptr_t)question->response, answer->response,
			       answer->size);
			return true;
		}
	}
	return false;
}

/* A daemon that was killed has withdrawn nothing, but its end of the socket has closed. */
static bool daemon_has_file(int fd)
{
	return !syscall(SYS_ppoll, &(struct pollfd){ fd }, 1, &(struct timespec){ 0 }, NULL, 0);
}

/* Returns whether the daemon has left the answer (ipc/foresight.h), which the caller now has. */
static bool was_foreseen(const struct device_fd *device, const void *data, size_t length)
{
	struct session *session = session_current();
	const struct foresight *foresight;
	struct cm_question question;
	bool answered;

	if (!session || length != sizeof(question))
		return false;
	memcpy(&question, data, sizeof(question));
	pthread_mutex_lock(&session->lock);
	foresight = session->line.mailbox ? &session->line.mailbox->foresight : NULL;
	answered = foresight && foresight->nonce == device->nonce && foresight->id == question.id &&
		   is_in_callers_frame(question.response) && foresight->user == true_user() &&
		   daemon_has_file(device->fd) && copy_answer(foresight, &question);
	pthread_mutex_unlock(&session->lock);
	return answered;
}

int device_call(const struct device_fd *device, enum device_operation operation,
		const void *address, size_t length)
{
	bool to_cm = operation == DEVICE_WRITE &&
		     device->number == makedev(RDMA_CM_MAJOR, RDMA_CM_MINOR);
	int command = to_cm ? cm_command_in(address, length) : -1;
	bool gets_event = command == RDMA_USER_CM_CMD_GET_EVENT;

	if (gets_event && event_is_absent(device->fd, length))
		return finish(-EAGAIN);
	if ((command == RDMA_USER_CM_CMD_QUERY || command == RDMA_USER_CM_CMD_INIT_QP_ATTR) &&
	    was_foreseen(device, address, length))
		return (int)length;

	struct device_request request = request_for(operation, address, length);

	return finish(command >= 0 && !gets_event ? call_by_nonce(device, request)
						  : call_holding(device->fd, request));
}

static int finish_opening(int fd)
{
	int result;

	pthread_cleanup_push(abandon, &fd);
	result = finish(wait_until_ready(fd));
	if (!result)
		result = finish(call_until_done(fd, request_for(DEVICE_REOPEN, NULL, 0)));
	pthread_cleanup_pop(result);
	return result ? result : fd;
}

int device_open(const char *name, int flags)
{
	static atomic_bool has_opened_cm; /* a child inherits it, as it does librdmacm's state */
	bool first = !strcmp(name, "rdma_cm") && !atomic_exchange(&has_opened_cm, true);
	struct device_request request = { DEVICE_OPEN, -1, .length = first, .user = true_user() };
	struct message message;
	int result = ask(&message, &request, name, strnlen(name, DEVICE_MAX_INLINE), -1);

	if (result && result != DEVICE_WAIT)
		return finish(result);

	int fd = message.fds[0];

	device_forget(fd);
	if (!(flags & O_CLOEXEC))
		NEXT(fcntl)(fd, F_SETFD, 0);
	if (flags & O_NONBLOCK)
		NEXT(fcntl)(fd, F_SETFL, O_NONBLOCK);
	return result ? finish_opening(fd) : fd;
}

int device_list(struct device_listing listings[static HOST_MAX_PORTS])
{
	struct message message;
	int count = ask(&message, &(struct device_request){ DEVICE_LIST, -1 }, NULL, 0, -1);

	if (count <= 0)
		return 0;
	memcpy(listings, message.body, count * sizeof(*listings));
	return count;
}
