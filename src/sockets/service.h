/*
 * The library's one thread, started with the first connection that may use RDMA. It sleeps on
 * everything that is not the program's: rdma_cm, devices, anchors, the watch and deadlines. The
 * program's threads poll the CQs themselves while they are awake.
 */
#pragma once

#include "sockets/connection.h"

#define TICK MILLISECONDS

enum source {
	SOURCE_BELL,
	SOURCE_ANCHOR,
	SOURCE_CM,
	SOURCE_DEVICE,
	SOURCE_WATCH,
};

/* Starts the thread, if it does not run yet. The next function and service_monitor() do so too. */
int service_start(void);
/* Makes a descriptor private and non-blocking, and attends to it whenever it is readable. */
int service_listen(int fd, enum source source);
void service_ignore(int fd);
/* While `muted`, it does not attend to that descriptor. Neither change can fail. */
void service_mute(int fd, enum source source, bool muted);

/* Attends to the connection whenever its anchor changes. */
int service_monitor(struct connection *connection);
void service_unmonitor(struct connection *connection);
/* Attends to the connection at that time, unless an earlier one is set. */
void service_wake_at(struct connection *connection, uint64_t time);
void service_forget(struct connection *connection);

/* A link has a backlog, which must move even if the program makes no further call. */
void service_start_ticking(void);
/* The calling thread is the process's main thread. Needs no lock. */
void service_follow_main_thread(void);
void service_after_fork(void);
