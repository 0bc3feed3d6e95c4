/* Connections and a stream of bytes that shows where it has been cut or repeated. */
#pragma once

#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))

_Noreturn void check_failed(const char *condition, const char *file, int line);

/* Listens at a free port of every address, and gives the port. */
int listen_anywhere(in_port_t *port);
struct sockaddr_in address_of(const char *host, in_port_t port);
int connect_to(const char *host, in_port_t port);

void pattern_fill(void *buffer, size_t length, uint64_t offset);
bool pattern_matches(const void *buffer, size_t length, uint64_t offset);

/* Waits for a child, and gives its exit status or minus its signal. */
int reap(pid_t child);
