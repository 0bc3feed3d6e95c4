#include "cli/help.h"

#include "cli/fabric_options.h"

bool help_wanted;

static const struct command_option help_option[] = {
	{ "help", NULL, "print this text", .flag = &help_wanted },
	{ NULL },
};

static void add_options(GPtrArray *list, const struct command_option *options)
{
	for (; options && options->name; options++)
		g_ptr_array_add(list, (void *)options);
}

GPtrArray *help_list_options(const struct command *command)
{
	GPtrArray *list = g_ptr_array_new();

	add_options(list, command->options);
	add_options(list, fabric_name_option);
	add_options(list, command->fabric_options ? fabric_options : NULL);
	add_options(list, help_option);
	return list;
}

void help_print_overview(const GList *commands, FILE *stream)
{
	fputs("Usage: weft COMMAND [OPTIONS]\n\n"
	      "An InfiniBand and RoCE network in user space, for unmodified RDMA programs.\n"
	      "One such network is called a fabric. By default it has the hosts h1 to h4.\n\n"
	      "Commands:\n",
	      stream);
	for (; commands; commands = commands->next) {
		const struct command *command = commands->data;

		fprintf(stream, "  %-10s  %s\n", command->name, command->summary);
	}
	fputs("\nOptions:\n"
	      "  --help      print this text; after a command, that command's\n"
	      "  --version   print the version\n\n"
	      "Examples:\n"
	      "  $ weft run -- ib_send_lat                 # in one terminal\n"
	      "  $ weft run --host h2 -- ib_send_lat h1    # in another\n"
	      "  $ weft run --private -- make check        # a fresh fabric for a test job\n",
	      stream);
}

/* The prompt tells help2man to keep each example on a line of its own. */
static void print_examples(const char *examples)
{
	g_auto(GStrv) lines = g_strsplit(examples, "\n", 0);

	puts("\nExamples:");
	for (char **line = lines; *line; line++)
		if (**line)
			printf("  $ %s\n", *line + strspn(*line, " "));
}

void help_print_command(const struct command *command)
{
	g_autoptr(GPtrArray) options = help_list_options(command);

	printf("Usage: weft %s%s%s\n\n%c%s.\n", command->name, command->usage ? " " : "",
	       command->usage ? command->usage : "", g_ascii_toupper(command->summary[0]),
	       command->summary + 1);
	if (command->details)
		printf("\n%s%s", command->details,
		       g_str_has_suffix(command->details, "\n") ? "" : "\n");
	puts("\nOptions:");
	for (unsigned int i = 0; i < options->len; i++) {
		const struct command_option *option = options->pdata[i];
		g_autofree char *form = g_strjoin(" ", option->name, option->argument, NULL);

		if (!command->unlisted || !g_strv_contains(command->unlisted, option->name))
			printf("  --%-18s  %s\n", form, option->help);
	}
	if (command->examples)
		print_examples(command->examples);
}
