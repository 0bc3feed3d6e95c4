#include "cli/command.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

char *installed_path(const char *relative)
{
	g_autoptr(GError) error = NULL;
	g_autofree char *program = g_file_read_link("/proc/self/exe", &error);

	if (!program)
		fail("%s; weft needs /proc", error->message);

	g_autofree char *path = g_build_filename(program, "..", "..", relative, NULL);

	return g_canonicalize_filename(path, "/");
}

char *printable(const char *text)
{
	g_autofree char *valid = g_utf8_make_valid(text, -1);
	GString *safe = g_string_new(NULL);

	for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
		gunichar character = g_utf8_get_char(at);

		if (g_unichar_iscntrl(character))
			g_string_append_printf(safe, "\\x%02x", character);
		else
			g_string_append_unichar(safe, character);
	}
	return g_string_free(safe, false);
}

unsigned int parse_time(const char *option, const char *text, unsigned int least, unsigned int most)
{
	char *unit;
	double ms = g_ascii_strtod(text, &unit);

	if (!g_ascii_strcasecmp(unit, "min"))
		ms *= 60000;
	else if (!g_ascii_strcasecmp(unit, "s"))
		ms *= 1000;
	else if (g_ascii_strcasecmp(unit, "ms"))
		unit = NULL;
	if (!unit || unit == text)
		fail_usage("--%s %s: give a time with its unit, such as 300ms or 2s", option, text);
	if (!(ms >= least && ms <= most))
		fail_usage("--%s %s: it must be from %ums to %us", option, text, least,
			   most / 1000);
	return lround(ms);
}

uint64_t parse_number(const char *option, const char *value, uint64_t least, uint64_t most)
{
	guint64 result;

	if (!g_ascii_string_to_unsigned(value, 10, least, most, &result, NULL))
		fail_usage("--%s '%s': give a number from %" PRIu64 " to %" PRIu64, option, value,
			   least, most);
	return result;
}

void keep_only_descriptors(int *kept, int count)
{
	for (int fd = 0; fd < count; fd++)
		kept[fd] = fcntl(kept[fd], F_DUPFD, count);
	for (int fd = 0; fd < count; fd++)
		dup2(kept[fd], fd);
	closefrom(count);
}
