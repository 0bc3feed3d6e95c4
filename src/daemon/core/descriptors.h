/*
 * Who gets the daemon's descriptors when they run short. The kernel gives out the lowest free
 * number, so the highest numbers are kept back:
 *
 *	0 ...                                     limit - 16        limit - 8        limit
 *	| programs, and what modules can do without | short commands | passing needs |
 *
 * So `weft fault` and `weft status` work whatever programs hold, and the daemon can always open a
 * file or receive a descriptor that it closes again in the same turn.
 */
#pragma once

#include <stdbool.h>

/* Words for whoever is refused. */
#define OUT_OF_DESCRIPTORS "the daemon is out of descriptors (ulimit -Hn)"

enum {
	COMMAND_DESCRIPTORS = 8
};

enum descriptor_user {
	FOR_PROGRAM,
	FOR_COMMAND,
};

/* Raises the soft limit to the hard one. */
void descriptors_init(void);

/* Closes one descriptor that the daemon can do without. False if there is none. */
typedef bool descriptor_releaser(void *context);

/*
 * Call these before and after work that may open descriptors and keep them. If few are free,
 * `release` is first asked for some, and an attempt to open one that is kept back from this user
 * then fails with EMFILE. They do not nest. Like the limit itself, their state is the process's.
 */
void descriptors_begin(enum descriptor_user user, descriptor_releaser *release, void *context);
void descriptors_end(void);

/* The lowest number that programs do not get. */
int descriptors_first_reserved(void);

/* Whether a module may keep a descriptor that it can do without. */
bool descriptors_plentiful(void);
