/* This process's connection to the daemon. It is made on first use, and again after a fork. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "ipc/environment.h"
#include "preload/exchange.h"

/* Marks a function that the library exports. */
#define EXPORT __attribute__((visibility("default")))

/*
 * A session has a page to itself, which a forked child sees as zeros and which is never unmapped.
 * So an object can keep a pointer to the session that made it, and know by `live` whether it has
 * been inherited.
 */
struct session {
	uint32_t live; /* 1 in the process that attached, even after the daemon has gone */
	struct host_identity host;
	struct session *older; /* one that this process had before it lost the socket */
	void *verbs;	       /* the struct process; starts as NULL */

	pthread_mutex_t lock;
	struct line line;
};

/* Whether this process runs under `weft run`, by the environment that it started with. */
bool session_configured(void);
/* If so, where: all of it, the fabric's directory, and the host's name. */
const struct placement *session_placement(void);
const char *session_directory(void);
const char *session_host_name(void);

/*
 * Attaches if this process has not yet; that waits while the host is crashed. On failure it
 * returns NULL with errno set, and has told standard error why, once.
 */
struct session *session_get(void);
/* The session that this process has attached by now, or NULL. It makes no system call. */
struct session *session_current(void);

/*
 * Sends a request and puts the reply in its place. Any thread may call; calls take turns, and are
 * no cancellation points. The request's descriptors stay the caller's, and the reply's become so.
 * Returns the reply's status; else -ENODEV if the daemon has gone, -EIO for an inherited session,
 * and then the message is empty; or -EMFILE, with the body, if the descriptors did not fit.
 */
int session_call(struct session *session, struct message *message);

/* A new connection to the daemon, as a guest if this process has dropped root; or a negative errno.
 */
int session_connect(void);

/*
 * To be called on finding that the daemon has hung up, before the program is told. Its host may
 * have lost power, and then this does not return. Keeps errno.
 */
void session_heed_stop(void);

/* Opens a new mem_fd, this process's /proc/PID/mem. Returns it or a negative errno. */
int session_open_memory(void);

/* Prints "weft: ", the text and a newline on standard error. Keeps errno. */
void session_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
