/* It runs the `weft` that `weft run` has put on PATH, and so fits any version of the daemon. */
#include "testing/weft-test.h"

#include <argz.h>
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The words of a command, as argz_add(3) keeps them. */
struct words {
	char *text;
	size_t length;
	int error;
};

static int complain(const char *what, int error)
{
	fprintf(stderr, "weft: %s: %s\n", what, strerror(error));
	return -1;
}

static void add_word(struct words *words, const char *word)
{
	words->error = words->error ?: argz_add(&words->text, &words->length, word);
}

static struct words begin_command(const char *command)
{
	struct words words = { 0 };

	add_word(&words, "weft");
	add_word(&words, command);
	return words;
}

static pid_t spawn(const struct words *words)
{
	/* Outside a fabric, the command would act on the user's default one. */
	if (!weft_present()) {
		fputs("weft: this test needs a fabric: run it with `weft run --private --`\n",
		      stderr);
		return -1;
	}

	char **argv = calloc(argz_count(words->text, words->length) + 1, sizeof(*argv));
	int error = argv ? words->error : ENOMEM;
	pid_t child = -1;

	if (!error) {
		argz_extract(words->text, words->length, argv);
		error = posix_spawnp(&child, argv[0], NULL, NULL, argv, environ);
	}
	free(argv);
	return error ? complain("cannot run `weft`", error) : child;
}

static int run(const char *command, const char *format, va_list arguments)
{
	char *text, *rest;
	int status;

	if (vasprintf(&text, format, arguments) < 0)
		return complain(command, errno);

	struct words words = begin_command(command);

	for (char *next = text, *word; (word = strtok_r(next, " \t\n", &rest)); next = NULL)
		add_word(&words, word);

	pid_t child = spawn(&words);

	free(words.text);
	free(text);
	if (child < 0)
		return -1;
	if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
		return complain("the command's status is lost; is SIGCHLD ignored?", errno);
	if (WIFSIGNALED(status))
		fprintf(stderr, "weft: `weft %s` died of signal %d\n", command, WTERMSIG(status));
	return status ? -1 : 0;
}

bool weft_present(void)
{
	return getenv("WEFT_FABRIC_DIR");
}

int weft_fault(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);

	int result = run("fault", format, arguments);

	va_end(arguments);
	return result;
}

int weft_wait(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);

	int result = run("wait", format, arguments);

	va_end(arguments);
	return result;
}

pid_t weft_start(const char *host, const char *program, ...)
{
	struct words words = begin_command("run");
	va_list arguments;

	add_word(&words, "--host");
	add_word(&words, host);
	add_word(&words, "--");
	va_start(arguments, program);
	for (const char *word = program; word; word = va_arg(arguments, const char *))
		add_word(&words, word);
	va_end(arguments);

	pid_t child = spawn(&words);

	free(words.text);
	/* No process group has so high a number, so a teardown that kills it harms nothing. */
	return child < 0 ? -INT_MAX : child;
}
