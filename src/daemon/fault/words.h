/* The names that a fault may be given, and the nearest of them to a mistake. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Lists of names end with NULL. The names last for ever. */
const char *const *verb_names(void);
const char *const *request_names(void);
/* The caller frees these three lists with g_free(). */
const char **trigger_names(void); /* what after=NAME:N can count */
const char **packet_names(void);
const char **errno_names(void);

/* Whether the verb runs in the program, without a request to the daemon. */
bool verb_is_fast(const char *verb);

/* One of request_names(); NULL for a response. */
const char *request_name(uint8_t opcode);
/* "REQ" and so on; NULL for an attribute that the CM lacks. */
const char *cm_packet_name(uint16_t attribute);

/* The list's own spelling of the word, which may be in any letter case; or NULL. */
const char *find_name(const char *const *names, const char *word);
/* The name that takes the fewest edits to reach; the first of equals. */
const char *nearest_name(const char *const *names, const char *word);
/* The one of `units` that the word is a usual way to write. NULL for none, and for several. */
const char *unit_meant(const char *const *units, const char *word);
