/* Where fabrics live: each has a directory in $WEFT_RUNTIME_DIR, or else in a default place. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct place {
	char *name;
	char *directory;
	bool enclosing; /* it is the fabric that this process runs under */
	bool named;	/* by --fabric */
};

/* The fabric that the options and the environment select. It need not be running. */
const struct place *place_selected(void);

/* The names of the user's running fabrics, sorted. What dead ones have left is removed. */
GStrv places_survey(void);

/*
 * Makes the directory if need be, locks it and empties it. Returns the descriptor that holds the
 * lock, or -1 if another process has it.
 */
int place_claim(const struct place *place);

/* Removes the directory, unless a daemon has it. */
void place_clear(const char *directory);
