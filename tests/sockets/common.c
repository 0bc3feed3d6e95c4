#include "common.h"

#include <arpa/inet.h>
#include <sys/wait.h>

void check_failed(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: not true: %s (errno: %m)\n", file, line, condition);
	exit(EXIT_FAILURE);
}

struct sockaddr_in address_of(const char *host, in_port_t port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), { inet_addr(host) } };
}

int listen_anywhere(in_port_t *port)
{
	struct sockaddr_in address = { AF_INET };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	CHECK(!listen(fd, 128));
	CHECK(!getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }));
	*port = ntohs(address.sin_port);
	return fd;
}

int connect_to(const char *host, in_port_t port)
{
	struct sockaddr_in address = address_of(host, port);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	CHECK(!connect(fd, (struct sockaddr *)&address, sizeof(address)));
	return fd;
}

static uint8_t pattern_at(uint64_t offset)
{
	return offset * 0x9e3779b97f4a7c15 >> 56;
}

void pattern_fill(void *buffer, size_t length, uint64_t offset)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)buffer)[i] = pattern_at(offset + i);
}

bool pattern_matches(const void *buffer, size_t length, uint64_t offset)
{
	uint8_t difference = 0;

	for (size_t i = 0; i < length; i++)
		difference |= ((const uint8_t *)buffer)[i] ^ pattern_at(offset + i);
	return !difference;
}

int reap(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}
