/* What the files of daemon/fault share. */
#pragma once

#include <sys/queue.h>

#include "daemon/fault/spec.h"
#include "daemon/loop.h"
#include "subnet/agent.h"

enum fault_state {
	FAULT_WAITING, /* for its after= */
	FAULT_ACTIVE,  /* on packets or calls; or a reboot under way */
	FAULT_OVER,
};

struct fault {
	struct fault_spec spec;
	uint64_t id; /* from 1 */
	enum fault_state state;
	uint64_t fired;
	uint64_t effects[CHANCES];
	uint64_t delayed;
	uint64_t overflowed; /* packets that were lost because too many were being delayed */
	char *failure;	     /* why it could not strike, or NULL */
	uint64_t seen;	     /* messages towards after=, and then matches towards nth= */
	TAILQ_ENTRY(fault) link;
	struct timer timer;
	struct task task;
	struct owner *owner; /* the `weft run` that gave it and still runs, or NULL */
};

/* The faults that are not over, oldest first. */
extern TAILQ_HEAD(fault_list, fault) live_faults;

/* The body may end the fault at hand. */
#define LIVE_FAULTS_FOREACH(name)                                                                  \
	for (struct fault * (name) = TAILQ_FIRST(&live_faults), *next_;                            \
	     (name) && (next_ = TAILQ_NEXT(name, link), true); (name) = next_)

/* registry.c */
/*
 * Takes over the spec, and acts on it now or when its after= has come. If it is to strike now and
 * cannot, the result is NULL and `error` says why.
 */
struct fault *fault_add(struct fault_spec *spec, struct owner *owner, GString *error);
/* Ends a fault that waits or lasts. */
void fault_end(struct fault *fault);
/* Ends the faults of an owner, and lets them be forgotten. */
void faults_disown(const struct owner *owner);
/* Of every fault that is remembered, or only those of an owner. */
json_t *faults_to_json(const struct owner *owner);
bool faults_rebooting(void);

/* actions.c */
/* NULL, or why the fault cannot strike as things stand. To be freed. */
char *fault_objection(const struct fault_spec *spec);
/* Does what a fault does at one moment. Returns how many things it struck. */
unsigned int fault_strike(const struct fault_spec *spec);
/*
 * For a fault that has struck nothing: why that is a failure, to be freed. NULL if it asks for a
 * state, such as a link that is down, and things were in that state already.
 */
char *fault_miss(const struct fault_spec *spec);

/* packets.c */
bool packets_intercept_mad(struct subnet_port *source, const struct mad_packet *mad);
/* Lets go of the packets that were held back until a fault had struck. */
void packets_release_held(void);
/* Forgets the flows, once no fault needs them. */
void packets_forget_flows(void);
void packets_clear(void);
