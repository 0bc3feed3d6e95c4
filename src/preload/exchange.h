/* One request to the daemon and its reply, by the socket or by the mailbox (ipc/mailbox.h). */
#pragma once

#include "ipc/mailbox.h"
#include "preload/private_fd.h"

/* Zeroed but for the socket, it is new. */
struct line {
	struct private_fd socket;
	struct mailbox *mailbox; /* NULL until it has made enough calls to be worth one */
	unsigned int calls;
	struct core_watch watch;
};

/*
 * Puts the reply in the request's place; one thread at a time. Returns 0 or a negative errno, as
 * message_send() and message_receive() do: -ECONNRESET too if the program has closed the socket.
 */
int exchange(struct line *line, struct message *message);
