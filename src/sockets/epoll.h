/*
 * The program's epoll descriptors stay real and keep all else that it registers. Switched sockets
 * are held here instead, and a bell, registered with the kernel in their place, wakes a sleeper.
 */
#pragma once

#include <sys/epoll.h>

#include "sockets/connection.h"

struct epoll_set;

/* Returns NULL if the descriptor cannot be followed. */
struct epoll_set *epoll_set_create(int fd);
void epoll_set_hold(struct epoll_set *set);
void epoll_set_release(struct epoll_set *set, int fd);
/* From now on its descriptor is readable whenever it has events, as another waits on it. */
void epoll_set_nest(struct epoll_set *set);
/* Silences the bells of nested sets whose events have gone stale. */
void epoll_refresh_nested(void);
/* Whether completions must be handled even though no thread of ours sleeps. */
bool epoll_needs_events(void);

int epoll_control(int epoll, int operation, int fd, struct epoll_event *event);
int epoll_gather(struct call *call, int epoll, struct epoll_event *events, int count,
		 uint64_t deadline, const sigset_t *mask);

void epoll_notify(struct connection *connection, int events);
/* Sets the connection's `direct`, and gives its registrations to the kernel or takes them back. */
void epoll_set_direct(struct connection *connection, bool direct);
/* Ends our record of its registrations. */
void epoll_forget(struct connection *connection);
void epoll_after_fork(void);
