#include "cli/command.h"

#include <math.h>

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

unsigned int parse_timeout(const char *text, unsigned int least, unsigned int most)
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
		fail_usage("--timeout %s: give a time with its unit, such as 300ms or 2s", text);
	if (!(ms >= least && ms <= most))
		fail_usage("--timeout %s: it must be from %ums to %us", text, least, most / 1000);
	return lround(ms);
}
