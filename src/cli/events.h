#pragma once

#include <jansson.h>

/* An entry of the event log as one printable line, to be freed. */
char *event_line(const json_t *entry);
