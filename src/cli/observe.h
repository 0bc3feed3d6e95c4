/* --explain and --check: printing what the daemon finds while the program runs. */
#pragma once

#include "cli/program.h"

enum {
	EXIT_CHECK_FAILED = 66
};

/* Asks for the entries, and tells the program's environment. NULL if neither option is set. */
const struct program_watch *observe_begin(bool explain, bool check);
/* Prints what is left. Returns how many findings --check has had. */
unsigned int observe_end(void);
