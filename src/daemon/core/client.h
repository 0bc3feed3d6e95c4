/* A client is the connection of a program's process: its requests, its memory and its end. */
#pragma once

#include "daemon/core/events.h"
#include "daemon/core/signals.h"

struct client;

struct client_ops {
	/* A request has come, which is answered with client_reply() or client_fail(). */
	void (*serve)(struct client *client, struct message *request);
	/*
	 * The process has died, called exec or been cut off, and `gone` is set. Others may be using
	 * the client, so unless it was never admitted it must not be freed from here.
	 */
	void (*lost)(struct client *client);
};

struct client {
	uint32_t id;	  /* from 1, and never used again; 0 until it is admitted to its host */
	pid_t pid;	  /* as the daemon sees it; 0 from a PID namespace that it cannot see */
	uint32_t own_pid; /* as it says that it sees it */
	int memory;	  /* its /proc/thread-self/mem, for pread and pwrite only */
	struct signal_target signals;
	char command[NAME_MAX + 1];
	uint32_t observers[MAX_OBSERVERS]; /* as in ENV_OBSERVERS; the rest are 0 */
	bool guest; /* it is another user's than the fabric's; see core/server.h */
	bool gone;
	uint64_t site; /* of the verb or the call on a device that it made last; may be 0 */
	struct call_stack stack; /* of the request that it waits on; empty unless that was sent */

	/* Set by the model, which owns the client. */
	struct host *host;
	const char *host_name; /* for the log */
	struct task clean_up;
	GList link;
	struct process *process;    /* the adapter's */
	struct client_notes *notes; /* diagnose/'s */

	/* client.c's. */
	struct loop *loop;
	struct event_log *log;
	const struct client_ops *ops;
	ev_io socket;
	struct inbox inbox;
	ev_io exit;
	enum message_type unanswered; /* 0 if it waits for nothing */
	bool holds_reply;
	struct message *held_reply;
};

/* Takes over the socket and the descriptors of the MSG_ATTACH, which is yet to be answered. */
struct client *client_new(struct loop *loop, struct event_log *log, const struct client_ops *ops,
			  int socket, pid_t pid, struct message *attach);
/* Has the process's exit noticed, even if a child keeps the socket open. 0 or a negative errno. */
int client_watch_exit(struct client *client);
/* Answers the MSG_ATTACH with an error and its reason, and frees the client. */
void client_refuse(struct client *client, int status, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Where to leave answers for it; NULL if it has no mailbox. Nothing there is to be trusted. */
static inline struct foresight *client_foresight(const struct client *client)
{
	return client->inbox.shared ? &client->inbox.shared->foresight : NULL;
}

/* Answers a MSG_MAILBOX. */
void client_give_mailbox(struct client *client);
/* While it is paused, its requests wait unread. */
void client_set_paused(struct client *client, bool paused);
/* Sets `gone` and calls `lost`, unless that has been done. */
void client_lose(struct client *client);
void client_free(struct client *client);

/* An event about the client. */
struct event client_event(const struct client *client, const char *kind, const char *cause,
			  bool error);

/*
 * Answers the request that the client waits on, now or in a later turn. The descriptors stay the
 * caller's. Never blocks: a client that cannot take the reply is ended.
 */
void client_reply(struct client *client, int status, const void *body, size_t length,
		  const int *fds, unsigned int fd_count);
/* While this is set, a reply is kept back, so that the process stays inside its call. */
void client_set_holding(struct client *client, bool holding);

/*
 * Ends a client for bad input, with the reason in the event log. No more of its requests are read.
 * It is freed in a later task, so the caller's pointers stay valid.
 */
void client_fail(struct client *client, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Answers with -EMFILE, and logs that the descriptors which have run out are not the program's. */
void client_reply_out_of_descriptors(struct client *client);

/*
 * Copy from and to the client's address space. 0, or -EFAULT unless every byte was copied. Other
 * threads see these copies in the order of the calls.
 */
int client_read_memory(const struct client *client, uint64_t address, void *data, size_t length);
int client_write_memory(const struct client *client, uint64_t address, const void *data,
			size_t length);
/* The same, with the last `tail` bytes landing after the others. */
int client_write_tail_last(const struct client *client, uint64_t address, const void *data,
			   size_t length, size_t tail);

/* Whether the process whose /proc/PID/mem this is has exited or called exec. */
bool memory_is_gone(int mem_fd);
/* Any other kind of file that a client hands over, a pipe for one, could make the daemon wait. */
bool fd_is_in_proc(int fd);
/* Whether it is a /proc/PID/mem. Root's daemon must write to nothing else for a guest. */
bool fd_is_memory(int fd);
