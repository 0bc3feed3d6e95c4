/* The life of each fault: its trigger, its time in force, and its record. */
#pragma once

#include "daemon/fault/state.h"

/* For a zeroed struct. */
void faults_init(struct faults *faults, struct fabric *fabric);
/*
 * Takes over the spec, and acts on it now or when its after= has come. If it is to strike now and
 * cannot, the result is NULL and `error` says why.
 */
struct fault *fault_add(struct faults *faults, struct fault_spec *spec, struct owner *owner,
			GString *error);
/*
 * The fault's trigger has counted enough. A fault cannot strike from inside an engine or a verb, so
 * it does at the end of the turn. What must not get ahead of it is held until then.
 */
void fault_becomes_due(struct fault *fault);

static inline bool fault_is_due(const struct fault *fault)
{
	return fault->state == FAULT_WAITING && fault->stage == STAGE_DUE;
}

/* Ends a fault that waits or lasts. */
void fault_end(struct fault *fault);
/* Ends the faults of an owner, and lets them be forgotten. */
void faults_disown(struct faults *faults, const struct owner *owner);
/* Frees every fault, and undoes nothing. */
void faults_forget_all(struct faults *faults);
/* Of every fault that is remembered, or only those of an owner. */
json_t *faults_to_json(const struct faults *faults, const struct owner *owner);
/*
 * Those that are meant to fire, of all that were given under an observer, or with 0 of all. That
 * leaves out what mends at once, as a script does to tidy up whether or not there is need.
 */
json_t *faults_expected_to_json(const struct faults *faults, uint32_t observer);
bool faults_rebooting(const struct faults *faults);
/* Whether some fault is going to strike or to end with no more than time passing. */
bool faults_wait_for_time(const struct faults *faults);
