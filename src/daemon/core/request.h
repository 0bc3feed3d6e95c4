/*
 * Requests from the command line. Each is a JSON object whose "request" names it. The answer is an
 * object too; one with an "error" is a failure, in words for the user.
 *
 * A handler's `arguments` last until it returns. Its answer may come then or in a later turn.
 */
#pragma once

#include "daemon/core/json_text.h"
#include "daemon/core/server.h"

struct request;

/* Takes over a command's connection, whose first piece of a request has come. */
void request_accept(struct server *server, int socket, pid_t pid, const struct message *first);
/* Sends what can be sent without waiting, and cancels every open request. */
void requests_cancel(struct server *server);

/* That of the command; 0 if it is in a PID namespace that the daemon cannot see. */
pid_t request_pid(const struct request *request);

/* Each of these ends the request. `answer` is taken over; NULL is an empty object. */
void request_reply(struct request *request, json_t *answer);
/* An empty object, and a descriptor, which is taken over. */
void request_reply_with_fd(struct request *request, int fd);
void request_fail(struct request *request, const char *format, ...) G_GNUC_PRINTF(2, 3);

/*
 * A handler asks this before it begins a request that stays open for as long as the other end
 * likes. False, and the request has failed, if its descriptor is one of those for short commands.
 */
bool request_may_last(struct request *request);

/* Sends one object of a stream, taking it over. A reader that falls far behind is dropped. */
void request_stream(struct request *request, json_t *item);

/*
 * A handler that returns without ending the request must call this. `cancelled` is called, from a
 * task, if the other end goes first; the request is no more after that.
 */
void request_on_cancel(struct request *request, void (*cancelled)(void *context), void *context);
