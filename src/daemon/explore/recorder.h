/*
 * The recording of fault points. A *point* is a call or a request by the stack that it came from,
 * or a kind of CM message. Of all the *uses* of a point only the first, the second and the last are
 * kept. Each is numbered as the triggers of faults count, so that a fault can name it in the next
 * run.
 */
#pragma once

#include "daemon/model/module.h"

/* From now on, processes that attach send their stack with each call, and ask before each post. */
void recorder_start(struct fabric *fabric);
/* Does nothing unless the fabric records, as do the next two. */
void recorder_stop(struct fabric *fabric);
void recorder_note_call(const struct client *client, const char *call);
void recorder_forget_client(struct client *client);

/*
 * {"points": [...], "cut_short": whether there were too many}. A point has an "id" that is the same
 * in every run, and "type" ("call", "cm" or "request"), "name", "host" and "uses". All but CM
 * messages have "program" and "stack"; messages have "peer", "port" and "peer_port"; and requests
 * have "reliable". A use has "nth", and may have:
 *
 *	"long"		the request has more than one packet
 *	"after"		for a poll, which has no number: the host's call before it, as in after=
 */
json_t *recorder_points(const struct fabric *fabric);
