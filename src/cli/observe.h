/* What the daemon finds about a run's own processes: for --explain, --check and --require-*. */
#pragma once

#include <jansson.h>

#include "cli/program.h"

struct observe_options {
	bool explain;
	bool check;
	bool traffic;
	bool faults;
};

struct observations {
	unsigned int findings; /* of --check */
	bool traffic;	       /* whether RDMA data has moved to or from the run's processes */
};

/* Becomes an observer, and tells the program's environment. NULL if no option is set. */
const struct program_watch *observe_begin(struct observe_options options);
/* This run's id as an observer, after that. */
json_int_t observe_id(void);
/* The ids of the observers that this process is under, as in ENV_OBSERVERS; or NULL. */
const char *observe_ids(void);
/* Prints what is left. */
struct observations observe_end(void);
/* For a program that has failed: prints what was no error by itself, but may have led to that. */
void observe_tell_hints(void);
