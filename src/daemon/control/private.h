/* What the files of control/ share. */
#pragma once

#include "daemon/control/daemon.h"

/* settings.c. `given` has a member for each of the FABRIC OPTIONS on a command line. */

struct fabric_options settings_options(json_t *given);
/* NULL with an error if it is not valid. */
struct topology *settings_topology(json_t *given, const struct profile *profile, GString *error);
bool settings_profile(json_t *given, struct profile *profile, GString *error);
/* Whether the fabric is as the options ask; if not, `error` says how it differs. */
bool settings_agree(const struct fabric *fabric, json_t *given, GString *error);
json_t *settings_to_json(const struct fabric *fabric);

/* lifetime.c */

struct lifetime *lifetime_new(struct daemon *daemon);
/* Something that may have kept the fabric alive has gone. */
void lifetime_review(struct lifetime *lifetime);
/* "on-demand", "private" or "kept" */
const char *lifetime_name(const struct lifetime *lifetime);
/* The one request that comes before there is a fabric. */
void handle_create(struct daemon *daemon, struct request *request, json_t *arguments);
void handle_join(struct fabric *fabric, struct request *request, json_t *arguments);
void handle_leave(struct fabric *fabric, struct request *request, json_t *arguments);

/* enter.c, status.c, topology.c and events.c */

void handle_enter(struct fabric *fabric, struct request *request, json_t *arguments);
/* By its name or one of its addresses; NULL if there is none. */
struct host *host_find_as_typed(const struct fabric *fabric, const char *text);
/* The answer to a request for a host that the fabric lacks. */
json_t *unknown_host_error(const struct fabric *fabric, const char *text);
void handle_host(struct fabric *fabric, struct request *request, json_t *arguments);
void handle_status(struct fabric *fabric, struct request *request, json_t *arguments);
void handle_topology(struct fabric *fabric, struct request *request, json_t *arguments);
void handle_events(struct fabric *fabric, struct request *request, json_t *arguments);
