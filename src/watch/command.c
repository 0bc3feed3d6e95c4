/* The work of `weft watch`, which has checked the arguments: TIMEOUT_MS text|json ADDRESS... */
#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "watch/weft-watch.h"

static const char *const states[] = {
	[WEFT_WATCH_UP] = "up",
	[WEFT_WATCH_DOWN] = "down",
	[WEFT_WATCH_UNKNOWN] = "unknown",
};

static const struct {
	const char *name;
	const char *text;
} causes[] = {
	[WEFT_WATCH_ANSWER] = { "answer", "its kernel answers" },
	[WEFT_WATCH_SILENCE] = { "silence", "its kernel has not answered within the timeout" },
	[WEFT_WATCH_NO_ROUTE] = { "no-route", "there is no route to it" },
	[WEFT_WATCH_TRAP] = { "trap", "the subnet manager has lost its port (trap 65)" },
	[WEFT_WATCH_NO_SA] = { "no-sa", "the subnet administrator gives no path to it" },
};

struct target {
	const char *name;
	char address[NI_MAXHOST];
};

static _Noreturn void fail(const char *subject, const char *problem)
{
	fprintf(stderr, "weft: %s: %s\n", subject, problem);
	exit(EXIT_FAILURE);
}

static void spell(const void *address, socklen_t length, char text[NI_MAXHOST])
{
	getnameinfo(address, length, text, NI_MAXHOST, NULL, 0, NI_NUMERICHOST);
}

static void add(struct weft_watch *watch, struct target *target)
{
	struct addrinfo *found;
	int error = getaddrinfo(target->name, NULL, NULL, &found);

	if (error)
		fail(target->name, gai_strerror(error));
	spell(found->ai_addr, found->ai_addrlen, target->address);
	error = weft_watch_add(watch, found->ai_addr);
	if (error)
		fail(target->name, strerror(-error));
	freeaddrinfo(found);
}

static void print(const struct weft_watch_event *event, const struct target *targets, int count,
		  bool json)
{
	char address[NI_MAXHOST], clock[sizeof("23:59:59")];
	const char *name = address;
	struct timespec now;

	spell(&event->address, sizeof(event->address), address);
	for (int i = 0; i < count; i++)
		if (!strcmp(targets[i].address, address))
			name = targets[i].name;
	clock_gettime(CLOCK_REALTIME, &now);
	strftime(clock, sizeof(clock), "%T", localtime(&now.tv_sec));
	if (json)
		printf("{\"time\": %lld.%06ld, \"address\": \"%s\", \"state\": \"%s\", \"cause\": \"%s\"}\n",
		       (long long)now.tv_sec, now.tv_nsec / 1000, address, states[event->state],
		       causes[event->cause].name);
	else
		printf("%s.%03ld %s is %s: %s\n", clock, now.tv_nsec / 1000000, name,
		       states[event->state], causes[event->cause].text);
	if (fflush(stdout))
		fail("standard output", strerror(errno));
}

int main(int argc, char **argv)
{
	if (argc < 4)
		fail(argv[0], "this is a part of `weft watch`");
	int count = argc - 3, result;
	struct target *targets = calloc(count, sizeof(*targets));
	struct weft_watch *watch = weft_watch_open(strtoul(argv[1], NULL, 10), 0);
	struct weft_watch_event event;

	if (!watch || !targets)
		fail("cannot watch", errno == ENODEV ? "no RDMA device" : strerror(errno));
	for (int i = 0; i < count; i++) {
		targets[i].name = argv[3 + i];
		add(watch, &targets[i]);
	}
	while ((result = weft_watch_next(watch, &event)) >= 0) {
		if (result)
			print(&event, targets, count, !strcmp(argv[2], "json"));
		else
			poll(&(struct pollfd){ weft_watch_fd(watch), POLLIN }, 1, -1);
	}
	fail("rdma_cm has failed", strerror(-result));
}
