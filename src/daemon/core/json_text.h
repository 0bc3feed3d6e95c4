#pragma once

#include <glib.h>
#include <jansson.h>

/* A JSON string of any bytes: what is not UTF-8 is replaced. */
static inline json_t *json_text(const char *text)
{
	g_autofree char *valid = g_utf8_make_valid(text, -1);

	return json_string_nocheck(valid);
}
