/*
 * A *mailbox* is shared memory that carries a client's request and its reply in place of the
 * socket. Waking a process costs several times what most calls do, so while calls come close
 * together the daemon spins for the next, and the client for its reply. Whoever stops spinning goes
 * back to the socket, as does any message with descriptors.
 *
 * The two ends hand the mailbox over by atomic exchanges of two words, so exactly one of them
 * decides which way a message goes. Neither ever waits for the other to finish a step.
 * tests/models/mailbox.pml is the model.
 */
#pragma once

#include <errno.h>
#include <string.h>

#include "ipc/cores.h"
#include "ipc/foresight.h"
#include "ipc/message.h"

/* In nanoseconds. The daemon's is the longer, since a client may have to wake up first. */
enum {
	SPIN_FOR_REPLY = 50 * 1000,
	SPIN_FOR_REQUEST = 100 * 1000,
};

enum mailbox_door {
	DOOR_CLOSED, /* the daemon is not looking */
	DOOR_OPEN,
	DOOR_USED, /* it was open, and the client has left a request */
};

enum mailbox_reply {
	REPLY_BY_SOCKET,
	REPLY_AWAITED, /* the client is spinning */
	REPLY_IS_HERE,
};

struct mailbox {
	_Atomic uint32_t door;
	_Atomic uint32_t reply;
	/* Hints: where each end last ran. */
	_Atomic int daemon_cpu;
	_Atomic int client_cpu;

	_Atomic uint32_t length;
	struct message_header header;
	unsigned char body[MESSAGE_MAX_BODY];

	struct foresight foresight;
};

static inline bool mailbox_change(_Atomic uint32_t *word, uint32_t from, uint32_t to)
{
	return atomic_compare_exchange_strong(word, &from, to);
}

/* The message has no descriptors. The change of a word that follows publishes it. */
static inline void mailbox_write(struct mailbox *mailbox, const struct message *message)
{
	atomic_store_explicit(&mailbox->length, message->length, memory_order_relaxed);
	mailbox->header = message->header;
	memcpy(mailbox->body, message->body, message->length);
}

/* 0 or -EBADMSG, as from message_receive(). */
static inline int mailbox_read(const struct mailbox *mailbox, struct message *message)
{
	uint32_t length = mailbox->length;

	message->fd_count = 0;
	message->length = 0;
	if (length > MESSAGE_MAX_BODY)
		return -EBADMSG;
	message->length = length;
	message->header = mailbox->header;
	message->header.flags &= ~MESSAGE_FDS_LOST;
	memcpy(message->body, mailbox->body, length);
	return 0;
}
