/*
 * A *trial* is one run of CMD, in a fabric of its own and with some faults. It has a process to
 * itself, which holds the fabric and traces all that CMD starts.
 *
 * Its result is an object:
 *
 *	"outcome"	"survived", "failed", "crashed", "hung" or "misuse"
 *	"findings"	an array; see below
 *	"waited"	for `known_waits`, if the run was ended where it waited
 *	"ending"	how CMD ended, in words
 *	"passed"	whether CMD ended by itself, with 0
 *	"fired"		whether every fault did
 *	"seconds"	the fair time from CMD's start to its end
 *	"output"	the last lines that it printed
 *	"errors"	the first that --explain would have printed
 *	"recording"	as from recorder_points(), if that was asked for
 *	"error"		in place of all these: why weft could not run it
 *
 * Each finding has "outcome", "program", "host", "place", "stack" and "keys": two are the same if
 * they share a key. A crash has its "signal", a hang "processes", and a misuse "text".
 */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

/* What all trials share. Times are in microseconds. */
struct trial_rules {
	char **program;
	bool check;
	/* A run has hung, whatever it does, `grace` after its fair time has reached `timeout`. */
	gint64 timeout, grace;
	/* Age and fair time for one that is where another has hung. Half the first if still. */
	gint64 patience, fair_patience;
	GHashTable *known_waits;      /* as in the results of earlier trials */
	GHashTable *expected_crashes; /* keys of those that happen with no fault */
};

/* `timeout` is the user's, or 0. These are the rules for the run with no fault. */
void rules_init(struct trial_rules *rules, char **program, bool check, gint64 timeout);
/* Sets the times for the other runs, by how long that one has taken. */
void rules_allow_for(struct trial_rules *rules, double seconds);

struct trial {
	GPtrArray *faults;  /* specs; NULL for none */
	const char *struck; /* the host of the last, or NULL */
	bool record;
	bool goes_on_after_crash;
};

/*
 * Runs it in this process, which is of no further use, and gives the result to `report` once no
 * process of CMD's is left. SIGCHLD and SIGTERM must be blocked; the second ends the trial with no
 * result. CMD gets `mask` as its blocked signals.
 */
void trial_run(const struct trial_rules *rules, const struct trial *trial, const sigset_t *mask,
	       void (*report)(json_t *result));
