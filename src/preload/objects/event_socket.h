/* The descriptor on which a program waits for async or completion events. */
#pragma once

#include "preload/objects/process.h"

struct event_socket {
	int fd;
	struct private_fd stand_in; /* with the daemon gone, the end that we write to ourselves */
};

void event_socket_init(struct event_socket *socket, int fd);
void event_socket_close(struct event_socket *socket);

/* These give `target` the file of `fd`, and keep its O_NONBLOCK. The second then closes `fd`. */
void descriptor_copy_onto(int fd, int target);
void descriptor_move_onto(int fd, int target);

/* `flags` are recv()'s. Returns 0, EPIPE if the daemon has gone, or another errno. */
int event_socket_read(struct event_socket *socket, struct event_record *record, int flags);

/*
 * After EPIPE, and with the process's lock held: swaps in a socket that is not always readable, or
 * event loops would spin. Returns 0 or an errno.
 */
int event_socket_orphan(struct event_socket *socket);
/* For a socket that has been orphaned. */
void event_socket_write(struct event_socket *socket, const struct event_record *record);

/*
 * Shows the daemon what this thread is about to sleep for. Returns what to give to sleep_end(),
 * which must also be called if the thread is cancelled.
 */
void *sleep_begin(struct process *process, enum sleep_kind kind, uint32_t number, uintptr_t site);
void sleep_end(void *note);

/* A verb that destroys an object. */
struct destroyer {
	struct process *process;
	enum sleep_kind kind;
	uintptr_t site;
};

/* Adds to an object's count of acknowledged events; waits until that count is `count`. */
void events_acknowledge(pthread_mutex_t *mutex, pthread_cond_t *cond, uint32_t *acknowledged,
			uint32_t count);
void events_await(pthread_mutex_t *mutex, pthread_cond_t *cond, const uint32_t *acknowledged,
		  uint32_t count, struct destroyer destroyer);
uint32_t events_acknowledged(pthread_mutex_t *mutex, const uint32_t *acknowledged);
