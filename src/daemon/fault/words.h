/* The names that a fault may be given, and the nearest of them to a mistake. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* Lists of names end with NULL, and last for ever. */
const char *const *packet_names(void);
const char *const *verb_names(void);
const char *const *errno_names(void);

/* "REQ" and so on; NULL for an attribute that the CM lacks. */
const char *cm_packet_name(uint16_t attribute);

/* The list's own spelling of the word, which may be in any letter case; or NULL. */
const char *find_name(const char *const *names, const char *word);
/* The name that takes the fewest edits to reach; the first of equals. */
const char *nearest_name(const char *const *names, const char *word);
