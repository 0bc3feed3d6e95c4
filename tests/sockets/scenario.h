/*
 * A scenario makes socket calls and prints what they give. Whatever the kernel's TCP prints is
 * right, so a scenario prints nothing that depends on timing or on the size of a buffer.
 */
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "common.h"

enum carrier {
	ON_RDMA,
	ENDS_ON_TCP, /* it does what only the kernel's socket can */
};

void scenario_register(const char *name, void (*run)(void), enum carrier carrier);

#define SCENARIO(name, carrier)                                                                    \
	static void name(void);                                                                    \
	__attribute__((constructor)) static void register_##name(void)                             \
	{                                                                                          \
		scenario_register(#name, name, carrier);                                           \
	}                                                                                          \
	static void name(void)

/* Prints the value, or errno if it is -1. */
#define SEE(expression) see(#expression, (long)(expression))
/* The same for a call that reads into `text`, which is printed too. */
#define SEE_TEXT(expression) see_text(#expression, (long)(expression))

enum {
	PATIENCE_MS = 20000,
	/* More than the kernel buffers. */
	BULK = 6 << 20,
	ANY_EVENT = POLLIN | POLLOUT | POLLRDHUP | POLLPRI,
};

extern char text[256];
extern const char *host;

void see(const char *expression, long value);
void see_text(const char *expression, long value);

struct pair {
	int client;
	int server;
};

/* Two ends in this process. */
struct pair unused_pair(void);
/* The same, after a byte has gone each way. */
struct pair pair(void);
/* Forks a client, which runs `client` and exits without closing. Returns the accepted socket. */
int with_client(void (*client)(int fd), pid_t *child);

/* Waits for one of the events, and then returns all that hold. */
int await(int fd, short events);
int events_now(int fd);
void await_unread(int fd, int count);
/* Waits until the thread sleeps. */
void await_sleep(pid_t thread);
int get_option(int fd, int level, int name);
void set_option(int fd, int level, int name, int value);
void handle(int number, void (*handler)(int), int flags);
void set_nonblocking(int fd);
void put(int fd, const char *words);

void send_pattern(int fd, uint64_t from, uint64_t to);
/* Reads up to `to` or the end of the stream, and returns where it got to. */
uint64_t receive_pattern(int fd, uint64_t from, uint64_t to);
/* Sends the pattern until there is no room, and returns how much that was. */
uint64_t fill(int fd);

struct task {
	long (*run)(int fd);
	int fd;
	pthread_t thread;
	_Atomic pid_t id;
	long result;
	int error;
};

void start(struct task *task, long (*run)(int fd), int fd);
/* The same, for a task that will block; returns once it has. */
void start_blocked(struct task *task, long (*run)(int fd), int fd);
/* Gives its result, and its errno. */
long finish(struct task *task);

/* Tasks and clients. */
long read_text(int fd);
long send_bulk(int fd);
long receive_all(int fd);
