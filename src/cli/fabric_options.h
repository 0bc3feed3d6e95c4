/* --fabric, and the FABRIC OPTIONS that say what a fabric is to be like. */
#pragma once

#include <jansson.h>

#include "cli/command.h"

extern const struct command_option fabric_name_option[];
extern const struct command_option fabric_options[];

/* The value of --fabric, checked; NULL if it was not given. */
const char *option_fabric(void);
bool option_private(void);
bool option_capture(void);
/* Where one of `fabric_options` is kept, for a command that chooses what the user has not. */
const char **option_value(const char *name);
bool *option_flag(const char *name);

/* The other options that were given, checked, in the form of daemon/control/settings.c. */
json_t *options_to_json(void);
