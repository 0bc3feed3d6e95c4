/* Makes ten requests of the first host. When a host fails, it goes on with the next. */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "echo.h"

enum {
	REQUESTS = 10
};

static int answered;

/* Returns NULL once all are answered, or else what went wrong. */
static const char *ask_the_rest(const char *host, int timeout_ms)
{
	struct echo *echo = echo_connect(host);
	const char *failure = NULL;

	if (!echo)
		return strerror(errno);
	printf("connected to %s\n", host);
	while (answered < REQUESTS && !(failure = echo_ask(echo, answered, timeout_ms)))
		answered++;
	echo_close(echo);
	return failure;
}

int main(int argc, char **argv)
{
	int timeout_ms = ECHO_FOREVER, option;

	setlinebuf(stdout);
	while ((option = getopt(argc, argv, "t:")) == 't')
		timeout_ms = atoi(optarg);
	if (option != -1 || optind == argc || !timeout_ms)
		errx(2, "usage: client [-t MILLISECONDS] HOST...");
	for (int i = optind; i < argc; i++) {
		const char *failure = ask_the_rest(argv[i], timeout_ms);

		if (!failure) {
			printf("%d answers\n", answered);
			return 0;
		}
		printf("%s failed: %s\n", argv[i], failure);
	}
	errx(1, "no host is left");
}
