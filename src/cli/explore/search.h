/*
 * What to run next, and what the runs have shown. This file starts no process and reads no clock.
 *
 * A *plan* is the steps of one trial. Plans of one step come from the points of the run with no
 * fault. A run that uncovers new points adds plans that are one step longer than its own. When a
 * plan gives a new finding, its steps are left out one by one for as long as the finding stays,
 * and what remains is run again.
 *
 * A search lasts as long as the command, and nothing of it is freed.
 */
#pragma once

#include "cli/explore/kinds.h"
#include "cli/explore/trial.h"

enum {
	RERUNS = 3
};

enum outcome {
	OUTCOME_SURVIVED,
	OUTCOME_FAILED,
	OUTCOME_CRASHED,
	OUTCOME_HUNG,
	OUTCOME_MISUSE,
	OUTCOME_MISSED, /* a fault never fired, and nothing was found */
	OUTCOMES,
};

/* A plan that has given a finding. */
struct witness {
	GPtrArray *plan;     /* of struct step */
	json_t *detail;	     /* the trial's finding, with its "output" and "errors" */
	unsigned int needed; /* how many of the first steps are known to be */
	unsigned int reruns, hits;
};

struct finding {
	unsigned int runs;	/* of the search that have given it */
	struct witness *best;	/* the one that has repeated it most often */
	struct witness *tested; /* being shrunk or run again, or NULL */
	GPtrArray *witnesses;
	unsigned int next_witness;
};

/* The counts for the plans whose last step is of one kind. */
struct kind_counts {
	unsigned int planned;
	unsigned int outcomes[OUTCOMES];
};

struct search {
	/* Set by the caller. */
	struct trial_rules *rules;
	unsigned int only, must_survive; /* a bit for each kind */
	unsigned int depth;

	unsigned int runs, points, planned, tried;
	bool cut_short; /* some run had more points than can be recorded */
	struct kind_counts kinds[KINDS];
	GPtrArray *findings;

	GPtrArray *steps;
	GHashTable *seen; /* the ids of points, and the specs of plans */
	GHashTable *by_key;
	GSequence *waiting; /* of struct errand */
	GPtrArray *errands;
};

/* A trial that the search wants. */
struct errand;

/* Takes the result of the recorded run with no fault. */
void search_begin(struct search *search, json_t *baseline);
/* NULL if there is nothing to do before more results come. */
struct errand *search_next(struct search *search);
const struct trial *errand_trial(const struct errand *errand);
/* Takes the result of an errand's trial. */
void search_learn(struct search *search, struct errand *errand, json_t *result);

const char *outcome_name(enum outcome outcome);
