/*
 * start_by CALL COMMAND [NAME=VALUE...]
 * Has a shell run COMMAND, by way of that libc call and with only those variables.
 */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wordexp.h>

#define SHELL "/bin/sh"

static int wait_for(pid_t child)
{
	int status;

	return waitpid(child, &status, 0) != child || status;
}

static int by_popen(const char *command)
{
	FILE *pipe = popen(command, "w"); /* NOLINT(cert-env33-c) */

	return !pipe || pclose(pipe);
}

static int by_wordexp(const char *command)
{
	char words[1000];
	wordexp_t result;

	snprintf(words, sizeof(words), "\"$(%s)\"", command);
	if (wordexp(words, &result, WRDE_SHOWERR))
		return 1;
	puts(result.we_wordv[0]);
	wordfree(&result);
	return 0;
}

/* The child borrows this process's memory, and must leave its environment as it was. */
static int by_vfork(char *const arguments[], char **variables)
{
	/* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork) */
	pid_t child = vfork();

	if (!child) {
		execv(SHELL, arguments);
		_exit(1);
	}
	return wait_for(child) || environ != variables;
}

/* These calls take the variables as an argument. Returns -1 for any other. */
static int start_with(const char *call, char *const arguments[], char *const variables[])
{
	pid_t child;

	if (!strcmp(call, "posix_spawn"))
		return posix_spawn(&child, SHELL, NULL, NULL, arguments, variables) ||
		       wait_for(child);
	if (!strcmp(call, "posix_spawnp"))
		return posix_spawnp(&child, "sh", NULL, NULL, arguments, variables) ||
		       wait_for(child);
	if (!strcmp(call, "execve"))
		execve(SHELL, arguments, variables);
	else if (!strcmp(call, "execveat"))
		execveat(AT_FDCWD, SHELL, arguments, variables, 0);
	else if (!strcmp(call, "fexecve"))
		fexecve(open(SHELL, O_RDONLY), arguments, variables);
	else if (!strcmp(call, "execvpe"))
		execvpe("sh", arguments, variables);
	else if (!strcmp(call, "execle"))
		execle(SHELL, "sh", "-c", arguments[2], NULL, variables);
	return -1;
}

int main(int argc, char **argv)
{
	const char *call = argv[1];
	char *arguments[] = { "sh", "-c", argv[2], NULL };
	int status = start_with(call, arguments, argv + 3);

	if (status >= 0)
		return status;
	clearenv();
	if (argc > 3)
		environ = argv + 3;
	if (!strcmp(call, "system"))
		return system(argv[2]) != 0; /* NOLINT(cert-env33-c) */
	if (!strcmp(call, "popen"))
		return by_popen(argv[2]);
	if (!strcmp(call, "wordexp"))
		return by_wordexp(argv[2]);
	if (!strcmp(call, "vfork"))
		return by_vfork(arguments, environ);
	if (!strcmp(call, "execv"))
		execv(SHELL, arguments);
	else if (!strcmp(call, "execvp"))
		execvp("sh", arguments);
	else if (!strcmp(call, "execl"))
		execl(SHELL, "sh", "-c", argv[2], NULL);
	else if (!strcmp(call, "execlp"))
		execlp("sh", "sh", "-c", argv[2], NULL);
	return 2;
}
