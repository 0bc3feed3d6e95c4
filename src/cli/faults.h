/* The --fault options of `weft run`. */
#pragma once

#include <glib.h>
#include <jansson.h>

struct given_faults {
	int socket; /* the faults last while it is open; -1 if there are none */
	json_int_t owner;
};

/* `specs` may be NULL. Returns words for the user, to be freed, if the daemon refuses one. */
char *faults_give(struct given_faults *given, const GPtrArray *specs);
/* Ends those that wait or last, and tells the user of any that never fired. */
void faults_withdraw(struct given_faults *given);
