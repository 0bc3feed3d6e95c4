/*
 * Waits until a host is down:
 *
 *	cc watch_peer.c -o watch_peer $(pkg-config --cflags --libs weft-watch)
 *	weft run -- ./watch_peer 127.1.0.2
 */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <weft-watch.h>

int main(int argc, char **argv)
{
	struct sockaddr_in peer = { .sin_family = AF_INET };
	struct weft_watch_event event;
	struct weft_watch *watch;
	int result;

	if (argc != 2 || inet_pton(AF_INET, argv[1], &peer.sin_addr) != 1) {
		fprintf(stderr, "usage: watch_peer IPV4-ADDRESS\n");
		return 2;
	}
	watch = weft_watch_open(300, 0);
	if (!watch) {
		perror("weft_watch_open");
		return 1;
	}
	for (result = weft_watch_add(watch, (struct sockaddr *)&peer); result >= 0;) {
		result = weft_watch_next(watch, &event);
		if (result == 0)
			poll(&(struct pollfd){ weft_watch_fd(watch), POLLIN, 0 }, 1, -1);
		else if (result > 0 && event.state == WEFT_WATCH_DOWN)
			break;
		else if (result > 0 && event.state == WEFT_WATCH_UP)
			fputs("up\n", stderr);
	}
	fprintf(stderr, "%s\n", result < 0 ? strerror(-result) : "down");
	weft_watch_close(watch);
	return result < 0;
}
