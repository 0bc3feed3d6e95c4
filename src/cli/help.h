/* The text of --help, made from the commands' own descriptions. */
#pragma once

#include <stdio.h>

#include "cli/command.h"

/* Set by --help. */
extern bool help_wanted;

/* Every option that the command takes, the implied ones too. */
GPtrArray *help_list_options(const struct command *command);

void help_print_overview(const GList *commands, FILE *stream);
void help_print_command(const struct command *command);
