#include "preload/exchange.h"

#include <sys/mman.h>
#include <valgrind/memcheck.h>

#include "preload/libc.h"

enum {
	CALLS_BEFORE_MAILBOX = 16 /* one costs about as much as five calls, which it then saves */
};

static int send_by_socket(const struct line *line, const struct message *request)
{
	return private_fd_valid(&line->socket) ? message_send(line->socket.fd, request)
					       : -ECONNRESET;
}

static int by_socket(const struct line *line, struct message *message)
{
	int err = send_by_socket(line, message);

	message->fd_count = 0;
	return err ? err : message_receive(line->socket.fd, message);
}

/* A process that cannot have one does without. */
static void fetch_mailbox(struct line *line)
{
	struct message message;
	void *mailbox = MAP_FAILED;
	int cause = errno;

	message_init(&message, MSG_MAILBOX, NULL, 0);
	if (!by_socket(line, &message) && message.fd_count)
		mailbox = mmap(NULL, sizeof(*line->mailbox), PROT_READ | PROT_WRITE, MAP_SHARED,
			       message.fds[0], 0);
	message_close_fds(&message);
	if (mailbox != MAP_FAILED) {
		NEXT(madvise)(mailbox, sizeof(*line->mailbox), MADV_DONTFORK);
		line->mailbox = mailbox;
	}
	errno = cause;
}

/* False if the request must go by the socket. */
static bool leave_request(struct mailbox *mailbox, const struct message *request)
{
	if (request->fd_count)
		return false;
	mailbox_write(mailbox, request);
	return mailbox_change(&mailbox->door, DOOR_OPEN, DOOR_USED);
}

/* Returns whether the reply is in the mailbox. If not, the daemon will send it by the socket. */
static bool await_reply(struct line *line)
{
	struct mailbox *mailbox = line->mailbox;
	struct spin spin = spin_begin();

	while (mailbox->reply == REPLY_AWAITED && spin_more(&spin, &line->watch, SPIN_FOR_REPLY,
							    mailbox->daemon_cpu == sched_getcpu()))
		;
	return atomic_exchange(&mailbox->reply, REPLY_BY_SOCKET) == REPLY_IS_HERE;
}

static int by_mailbox(struct line *line, struct message *message)
{
	struct mailbox *mailbox = line->mailbox;
	int err;

	mailbox->reply = REPLY_AWAITED;
	err = leave_request(mailbox, message) ? 0 : send_by_socket(line, message);
	message->fd_count = 0;
	if (err) {
		mailbox->reply = REPLY_BY_SOCKET;
		return err;
	}
	if (await_reply(line)) {
		/* Valgrind remembers what the request left undefined there. */
		(void)VALGRIND_MAKE_MEM_DEFINED(mailbox, sizeof(*mailbox));
		return mailbox_read(mailbox, message);
	}
	return private_fd_valid(&line->socket) ? message_receive(line->socket.fd, message)
					       : -ECONNRESET;
}

static int by_either(struct line *line, struct message *message)
{
	if (line->calls <= CALLS_BEFORE_MAILBOX && line->calls++ == CALLS_BEFORE_MAILBOX)
		fetch_mailbox(line);
	if (!line->mailbox)
		return by_socket(line, message);
	atomic_store_explicit(&line->mailbox->client_cpu, sched_getcpu(), memory_order_relaxed);
	return line->mailbox->door == DOOR_OPEN ? by_mailbox(line, message)
						: by_socket(line, message);
}

int exchange(struct line *line, struct message *message)
{
	int err = by_either(line, message);

	/* As in key_store(), for a key that the daemon has cleared or a gate that it has closed. */
	atomic_thread_fence(memory_order_release);
	return err;
}
