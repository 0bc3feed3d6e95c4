#include "cli/ssh_options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#define LETTERS "+1246ab:c:e:fgi:kl:m:no:p:qstvxAB:CD:E:F:GI:J:KL:MNO:P:Q:R:S:TVw:W:XYy"
#define NO_SESSION "?GOQV"
#define FORWARDING "DLNRWsw"

enum {
	DEFAULT_ALIVE_COUNT = 3,
	LONGEST_TIME = 1000000, /* seconds */
};

/* "90" or "1m30s". 0 for anything else, such as "none". */
static unsigned int read_seconds(const char *text)
{
	static const char units[] = "smhdw";
	static const unsigned int scales[] = { 1, 60, 3600, 24 * 3600, 7 * 24 * 3600 };
	guint64 total = 0;

	while (g_ascii_isdigit(*text)) {
		char *end;
		guint64 number = g_ascii_strtoull(text, &end, 10);
		const char *unit = *end ? strchr(units, g_ascii_tolower(*end)) : NULL;

		total += MIN(number, LONGEST_TIME) * (unit ? scales[unit - units] : 1);
		text = unit ? end + 1 : end;
	}
	return MIN(total, LONGEST_TIME);
}

/* "Key=Value" or "Key Value". As in ssh, the first value for a key counts. */
static void read_setting(struct ssh_options *options, const char *text)
{
	const struct {
		const char *key;
		unsigned int *value;
	} settings[] = {
		{ "ConnectTimeout", &options->connect_timeout },
		{ "ServerAliveInterval", &options->alive_interval },
		{ "ServerAliveCountMax", &options->alive_count },
	};
	g_autofree char *key = g_strndup(text, strcspn(text, "= \t"));
	const char *rest = text + strlen(key);

	for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
		if (!g_ascii_strcasecmp(key, settings[i].key) && !*settings[i].value)
			*settings[i].value = read_seconds(rest + strspn(rest, "= \t\""));
}

/* Reads the options that follow argv[0]. Returns the index of the next word, or 0. */
static int read_letters(struct ssh_options *options, int argc, char **argv)
{
	int letter;

	optind = 0;
	opterr = 0;
	while ((letter = getopt(argc, argv, LETTERS)) != -1) {
		if (strchr(NO_SESSION, letter))
			return 0;
		if (strchr(FORWARDING, letter))
			options->forwarding = letter;
		if (letter == 'o')
			read_setting(options, optarg);
		options->background |= letter == 'f';
		options->no_input |= letter == 'f' || letter == 'n';
	}
	return optind;
}

/* Of HOST, USER@HOST or ssh://USER@HOST:PORT. */
static char *host_in(const char *destination)
{
	const char *at = strrchr(destination, '@');
	char *host = NULL;

	if (!g_str_has_prefix(destination, "ssh://"))
		return g_strdup(at ? at + 1 : destination);
	g_uri_split_network(destination, G_URI_FLAGS_NONE, NULL, &host, NULL, NULL);
	return host;
}

/* More options may follow the destination, unless "--" came before it. */
bool ssh_options_read(struct ssh_options *options, int argc, char **argv)
{
	int destination = read_letters(options, argc, argv);

	if (!destination || destination == argc)
		return false;

	int skipped = g_str_equal(argv[destination - 1], "--")
			      ? 1
			      : read_letters(options, argc - destination, argv + destination);
	char **words = argv + destination + skipped;

	options->host = host_in(argv[destination]);
	options->command = *words ? g_strjoinv(" ", words) : NULL;
	options->alive_count = options->alive_count ?: DEFAULT_ALIVE_COUNT;
	return skipped && options->host;
}
