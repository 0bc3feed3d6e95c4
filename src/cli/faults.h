/* The --fault options of `weft run`, and whether faults have fired. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

struct given_faults {
	int socket; /* the faults last while it is open; -1 if there are none */
	json_int_t owner;
};

/* `specs` may be NULL. Returns words for the user, to be freed, if the daemon refuses one. */
char *faults_give(struct given_faults *given, const GPtrArray *specs);
/* Ends those that wait or last. With `warn`, it tells the user of any that never fired. */
void faults_withdraw(struct given_faults *given, bool warn);

/*
 * The array of the faults that are meant to fire: those given under an observer, or with 0 all,
 * oldest first. NULL if the fabric is not running.
 */
json_t *faults_expected(json_int_t observer);
/* Whether one of those has fired. If not it tells the user, after the label. */
bool fault_has_fired(const json_t *fault, const char *label);
/* For --require-faults: whether there is one, and each has fired. If not it tells the user. */
bool faults_have_all_fired(json_int_t observer);
