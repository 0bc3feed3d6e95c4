#include "daemon/fault/suggestion.h"

#define LEAD "; did you mean `"
#define TAIL "`?"

enum {
	MOST_STEPS = 16
};

/* Takes the correction off the error's end; NULL if it has none. No word holds LEAD's spaces. */
static char *take_correction(GString *error)
{
	const char *lead = g_str_has_suffix(error->str, TAIL) ? g_strrstr(error->str, LEAD) : NULL;
	char *text;

	if (!lead || strlen(lead) < strlen(LEAD TAIL))
		return NULL;
	text = g_strndup(lead + strlen(LEAD), strlen(lead) - strlen(LEAD TAIL));
	g_string_truncate(error, lead - error->str);
	return text;
}

void suggestion_complete(const struct fabric *fabric, GString *error)
{
	g_autoptr(GString) next = g_string_new(NULL);
	g_autofree char *text = take_correction(error);
	struct fault_spec spec;

	for (int step = 0; text && step < MOST_STEPS; step++) {
		if (fault_spec_parse(fabric, &spec, text, next)) {
			fault_spec_clear(&spec);
			g_string_append_printf(error, LEAD "%s" TAIL, text);
			return;
		}
		g_free(text);
		text = take_correction(next);
	}
	if (next->len)
		g_string_append_printf(error, "; with that mended, %s", next->str);
}
