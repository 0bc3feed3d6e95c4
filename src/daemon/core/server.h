/*
 * The fabric's socket, and the connections that come to it. Each says by its first message what it
 * is: a program that attaches, a command with requests, a warden, or one that asks for a single
 * thing.
 *
 * Root's fabric has a second socket, for *guests*: processes of its runs that have become another
 * user. Anyone may connect to it, but its name is a secret that only those runs are told, in a
 * directory that others cannot list. A guest may be a program, but no command and no warden.
 */
#pragma once

#include "daemon/core/descriptors.h"
#include "daemon/core/events.h"
#include "ipc/warden.h"

struct request;
struct server;

/* What the server's owner does with them. Those that return false refuse what was sent. */
struct server_ops {
	/* Takes over the socket if it returns true. */
	bool (*attach)(struct server *server, int socket, pid_t pid, struct message *attach);
	/* `status` is 0 or a negative errno. */
	bool (*prepare_tree)(struct server *server, const struct tree_request *request,
			     int *status);
	bool (*stand_in)(struct server *server, const struct stand_in_request *request);
	/* `socket` is a new one for the sender, or a negative errno. */
	bool (*netlink)(struct server *server, const char *host, int *socket);
	/* Takes over the socket if it returns true. */
	bool (*warden)(struct server *server, int socket, const struct warden_offer *offer);
	/* See core/request.h. */
	bool (*request)(struct server *server, struct request *request, const char *name,
			json_t *arguments);
	/* Some connection has ended. */
	void (*closed)(struct server *server);
	descriptor_releaser *release_descriptor; /* is given the server */
};

/* Embedded in its owner, which sets the first three members and zeroes the rest. */
struct server {
	struct loop *loop;
	struct event_log *log;
	const struct server_ops *ops;

	GQueue requests;
	ev_io listener;
	ev_io guest_listener;
	char guest_key[GUEST_KEY_SIZE]; /* empty if there is no socket for guests */
	struct timer retry;
	/* When each of the commands' reserved descriptors was last given to a connection. */
	uint64_t accepted_at[COMMAND_DESCRIPTORS];
};

/* listener.c. Listens on FABRIC_SOCKET in the working directory. 0 or a negative errno. */
int server_listen(struct server *server);
/* connection.c. Takes over a connected socket that has yet to say MSG_HELLO. */
void server_add_connection(struct server *server, int socket);
void server_add_guest(struct server *server, int socket);
