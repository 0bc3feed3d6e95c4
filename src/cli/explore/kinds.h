/* The kinds of fault that exploring tries, and which of them fit a point. */
#pragma once

#include <glib.h>
#include <jansson.h>

/* The likeliest to find a bug come first. */
enum kind {
	KIND_CALL,
	KIND_KILL,
	KIND_CM_LOST,
	KIND_QP_ERROR,
	KIND_REQUEST_LOST,
	KIND_DEVICE_FATAL,
	KIND_ACK_LOST,
	KIND_CUT,
	KIND_POWER_OFF,
	KIND_RAIL,
	KIND_CQ_OVERRUN,
	KIND_CRASH,
	KINDS,
};

/* One fault at one use of a point. */
struct step {
	enum kind kind;
	char *spec;
	const char *host; /* that it strikes */
	json_t *point;	  /* as from recorder_points() */
	int rank;	  /* the lowest is tried first */
};

const char *kind_name(enum kind kind);
/* Reads an option's list of kinds, or `all`, as a bit for each; or fails. */
unsigned int kinds_parse(const char *option, const char *list);

/* Adds a new struct step for each fault that fits the point. `points` are all of that run's. */
void steps_add(GPtrArray *steps, json_t *point, const json_t *points);
/* Where in the program the step's point is; "" for a CM message. */
char *step_place(const struct step *step);
