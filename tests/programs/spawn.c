/* spawn FILE: starts it with posix_spawn(), and prints what that returns. */
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments)
{
	pid_t child;

	puts(strerror(posix_spawn(&child, arguments[1], NULL, NULL, arguments + 1, environ)));
	return 0;
}
