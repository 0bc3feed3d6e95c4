/*
 * The subcommands of `weft`. Each registers itself:
 *
 *	COMMAND(topology, .order = 60, .usage = "[--dot]", .summary = "...", .options = options,
 *		.run = run);
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* weft's own failure, as distinct from that of a program that it runs. */
enum {
	EXIT_WEFT = 125
};

/* An option of a command. Exactly one of `flag`, `value` and `values` is set. */
struct command_option {
	const char *name;     /* without the dashes; NULL ends a list */
	const char *argument; /* its name in the help; NULL for a flag */
	const char *help;
	bool *flag;
	const char **value;
	GPtrArray **values; /* for one that may be repeated; stays NULL if never given */
};

struct command {
	const char *name;
	int order;			      /* in the list of commands; run is 10, doctor 100 */
	const char *usage;		      /* what follows the name */
	const char *summary;		      /* one line, in lower case, with no full stop */
	const char *details;		      /* paragraphs for --help; may be NULL */
	const char *examples;		      /* lines for --help; may be NULL */
	const struct command_option *options; /* may be NULL; --fabric and --help are implied */
	bool fabric_options;		      /* it takes FABRIC OPTIONS */
	const char *const *unlisted;	      /* names that --help leaves out; NULL ends them */
	bool takes_operands;
	bool runs_program; /* options end at the first operand; failures exit with EXIT_WEFT */
	/* Gets the operands, ended by NULL, and returns the exit status. */
	int (*run)(int count, char **operands);
};

/* The arguments that weft was started with, ended by NULL. */
extern char **command_line;

void command_register(const struct command *command);

#define COMMAND(identifier, ...)                                                                   \
	static const struct command identifier##_command;                                          \
	__attribute__((constructor)) static void register_##identifier##_command(void)             \
	{                                                                                          \
		command_register(&identifier##_command);                                           \
	}                                                                                          \
	static const struct command identifier##_command = { .name = #identifier, __VA_ARGS__ }

/* Prints "weft: " and the text on standard error, made printable(). */
void warn_user(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* The same, and exits: with 1, or else EXIT_WEFT. */
_Noreturn void fail(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Changes the status that fail() exits with. */
void exit_failures_with(int status);
/* Like fail(), for a mistake on the command line: points to --help, and exits with 2 or EXIT_WEFT.
 */
_Noreturn void fail_usage(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* The path of a file of this installation, such as "lib/weft/libweft-preload.so". */
char *installed_path(const char *relative);

/* The value of an option, such as "300ms" or "2s", in milliseconds; or a failure. */
unsigned int parse_time(const char *option, const char *text, unsigned int least,
			unsigned int most);
uint64_t parse_number(const char *option, const char *value, uint64_t least, uint64_t most);

/* Gives each of these descriptors its index as its number, and closes all others. */
void keep_only_descriptors(int *kept, int count);

/* A copy of the text with control characters escaped, fit for a terminal. */
char *printable(const char *text);
