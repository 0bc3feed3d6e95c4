/* Finds the command, reads its options and runs it. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>

#include "cli/command.h"
#include "cli/help.h"
#include "cli/ssh.h"
#include "ipc/message.h"

enum {
	EXIT_USAGE = 2,
	FIRST_OPTION = 256, /* getopt's value for the first of a command's options */
};

static GList *commands;
static const struct command *current;
static int failure_status = EXIT_FAILURE;

static int by_order(const void *a, const void *b)
{
	return ((const struct command *)a)->order - ((const struct command *)b)->order;
}

void command_register(const struct command *command)
{
	commands = g_list_insert_sorted(commands, (void *)command, by_order);
}

static void complain(const char *format, va_list arguments)
{
	g_autofree char *text = g_strdup_vprintf(format, arguments);
	g_auto(GStrv) lines = g_strsplit(text, "\n", 0);

	fflush(stdout);
	for (char **line = lines; *line; line++) {
		g_autofree char *safe = printable(*line);

		fprintf(stderr, "%s%s\n", line == lines ? "weft: " : "  ", safe);
	}
}

void warn_user(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	complain(format, arguments);
	va_end(arguments);
}

void fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	complain(format, arguments);
	va_end(arguments);
	exit(failure_status);
}

void exit_failures_with(int status)
{
	failure_status = status;
}

void fail_usage(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	complain(format, arguments);
	va_end(arguments);
	fprintf(stderr, "Try `weft %s%s--help`.\n", current ? current->name : "",
		current ? " " : "");
	exit(current && current->runs_program ? EXIT_WEFT : EXIT_USAGE);
}

static void store(const struct command_option *option, const char *argument)
{
	if (option->flag) {
		*option->flag = true;
	} else if (option->value) {
		if (*option->value && !g_str_equal(*option->value, argument))
			fail_usage("--%s is given twice", option->name);
		*option->value = argument;
	} else {
		if (!*option->values)
			*option->values = g_ptr_array_new();
		g_ptr_array_add(*option->values, (char *)argument);
	}
}

/* getopt_long() takes any prefix, which a new option could make mean something else. */
static void refuse_abbreviation(const char *word, const struct command_option *option)
{
	int length = strcspn(word, "=");

	if (length != 2 + (int)strlen(option->name))
		fail_usage("unknown option '%.*s'; did you mean '--%s'?", length, word,
			   option->name);
}

static _Noreturn void refuse_option(int result, const char *word, const GPtrArray *options)
{
	if (optopt >= FIRST_OPTION) {
		const struct command_option *option = options->pdata[optopt - FIRST_OPTION];

		refuse_abbreviation(word, option);
		if (result == ':')
			fail_usage("--%s needs a value: --%s %s", option->name, option->name,
				   option->argument);
		fail_usage("--%s takes no value", option->name);
	}
	if (optopt)
		fail_usage("unknown option '-%c'", optopt);
	fail_usage("unknown option '%s'", word);
}

static void read_options(int argc, char **argv)
{
	g_autoptr(GPtrArray) options = help_list_options(current);
	g_autofree struct option *table = g_new0(struct option, options->len + 1);
	int result;

	for (unsigned int i = 0; i < options->len; i++) {
		const struct command_option *option = options->pdata[i];

		table[i] = (struct option){ option->name, !option->flag, NULL, FIRST_OPTION + i };
	}
	while ((result = getopt_long(argc, argv, current->runs_program ? "+:h" : ":h", table,
				     NULL)) != -1) {
		if (result == 'h') {
			help_wanted = true;
		} else if (result < FIRST_OPTION) {
			refuse_option(result, argv[optind - 1], options);
		} else {
			const struct command_option *option = options->pdata[result - FIRST_OPTION];

			refuse_abbreviation(argv[optind - (optarg == argv[optind - 1] ? 2 : 1)],
					    option);
			store(option, optarg);
		}
	}
}

static const struct command *find_command(const char *name)
{
	for (GList *link = commands; link; link = link->next)
		if (g_str_equal(((const struct command *)link->data)->name, name))
			return link->data;
	if (name[0] == '-')
		fail_usage("unknown option '%s'; options come after the command", name);
	fail_usage("unknown command '%s'; to run a program: weft run -- %s", name, name);
}

static int dispatch(int argc, char **argv)
{
	if (argc < 2) {
		help_print_overview(commands, stderr);
		return EXIT_USAGE;
	}
	if (g_str_equal(argv[1], "--version")) {
		printf("weft %s\n", weft_build_id);
		return 0;
	}
	if (g_strv_contains((const char *[]){ "--help", "-h", "help", NULL }, argv[1])) {
		if (argc > 2)
			help_print_command(find_command(argv[2]));
		else
			help_print_overview(commands, stdout);
		return 0;
	}
	current = find_command(argv[1]);
	if (current->runs_program)
		exit_failures_with(EXIT_WEFT);
	read_options(--argc, ++argv);
	if (help_wanted) {
		help_print_command(current);
		return 0;
	}
	if (optind < argc && !current->takes_operands && !current->runs_program)
		fail_usage("'%s' was not expected", argv[optind]);
	return current->run(argc - optind, argv + optind);
}

char **command_line;

int main(int argc, char **argv)
{
	command_line = g_strdupv(argv);

	int status = g_str_equal(program_invocation_short_name, "ssh") ? ssh_main(argc, argv)
								       : dispatch(argc, argv);

	if (fflush(stdout) || ferror(stdout))
		fail("cannot write the output");
	return status;
}
