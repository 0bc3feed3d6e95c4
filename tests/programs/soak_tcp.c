/*
 * A checked TCP stream that outlasts faults: `soak_tcp serve HOST PORT` echoes, and `soak_tcp send
 * HOST PORT` connects to it, again and again. A connection may break or fall silent at any time,
 * but each byte that comes back must be right. The client prints a dot for each block.
 */
#include <err.h>
#include <netdb.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	LONGEST_BLOCK = 32 << 10, /* fits the sockets' buffers, so the two ends can take turns */
	BLOCKS_PER_CONNECTION = 100,
	SILENCE_SECONDS = 2,
	REST_MICROSECONDS = 50000,
};

static int open_socket(const struct addrinfo *address)
{
	int fd = socket(address->ai_family, SOCK_STREAM, 0);
	int on = 1;

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)))
		err(1, "socket");
	return fd;
}

static void give_up_on_silence(int fd)
{
	struct timeval patience = { SILENCE_SECONDS };

	if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)))
		err(1, "setsockopt");
}

static void *echo(void *argument)
{
	int fd = (intptr_t)argument;
	char block[LONGEST_BLOCK];
	ssize_t length;

	give_up_on_silence(fd);
	while ((length = recv(fd, block, sizeof(block), 0)) > 0 &&
	       send(fd, block, length, MSG_NOSIGNAL) == length)
		continue;
	close(fd);
	return NULL;
}

static void serve(const struct addrinfo *address)
{
	int listener = open_socket(address);
	pthread_t thread;

	if (bind(listener, address->ai_addr, address->ai_addrlen) || listen(listener, 8))
		err(1, "cannot listen");
	for (;;) {
		intptr_t fd = accept(listener, NULL, NULL);

		if (fd >= 0 && !pthread_create(&thread, NULL, echo, (void *)fd))
			pthread_detach(thread);
	}
}

/* False if the connection is of no more use. */
static bool exchange_block(int fd)
{
	uint8_t sent[LONGEST_BLOCK], echoed[LONGEST_BLOCK];
	ssize_t length = 1 + random() % (LONGEST_BLOCK >> random() % 15);

	for (ssize_t i = 0; i < length; i++)
		sent[i] = random();
	if (send(fd, sent, length, MSG_NOSIGNAL) != length)
		return false;

	ssize_t received = recv(fd, echoed, length, MSG_WAITALL);

	if (received > 0 && memcmp(sent, echoed, received))
		errx(1, "a block of %zd bytes came back changed", length);
	return received == length;
}

static void use_one_connection(const struct addrinfo *address)
{
	int fd = open_socket(address);

	give_up_on_silence(fd);
	if (!connect(fd, address->ai_addr, address->ai_addrlen)) {
		for (int i = 0; i < BLOCKS_PER_CONNECTION && exchange_block(fd); i++) {
			putchar('.');
			usleep(REST_MICROSECONDS);
		}
	}
	close(fd);
}

int main(int argc, char **argv)
{
	struct addrinfo hints = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM };
	struct addrinfo *address;

	setbuf(stdout, NULL);
	srandom(getpid());
	if (argc != 4 || getaddrinfo(argv[2], argv[3], &hints, &address))
		errx(2, "usage: soak_tcp serve|send HOST PORT");
	if (!strcmp(argv[1], "serve"))
		serve(address);
	for (;;) {
		use_one_connection(address);
		usleep(REST_MICROSECONDS);
	}
}
