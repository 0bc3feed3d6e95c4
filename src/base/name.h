/* The rule for names that users choose, and that become those of directories. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <string.h>

/* For a message. Its argument is the longest length, as an int. */
#define NAME_RULE                                                                                  \
	"must start with a letter or digit, go on with those or . _ -, and be at most %d long"

static inline bool name_is_plain(const char *name, size_t longest)
{
	return g_ascii_isalnum(*name) && strlen(name) <= longest &&
	       !name[strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._-")];
}
