/*
 * Requests from the command line. Each is a JSON object whose "request" names its handler:
 *
 *	REQUEST(topology, handle_topology);
 *
 * The answer is an object too; one with an "error" is a failure, in words for the user.
 */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

struct request;

/* `arguments` lasts until the handler returns. The answer may come then or in a later turn. */
typedef void request_handler(struct request *request, json_t *arguments);

/* Each of these ends the request. `answer` is taken over; NULL is an empty object. */
void request_reply(struct request *request, json_t *answer);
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

/* A JSON string of any bytes: what is not UTF-8 is replaced. */
json_t *json_text(const char *text);

void request_register(const char *name, request_handler *handler);

#define REQUEST(name, handler)                                                                     \
	__attribute__((constructor)) static void register_##name##_request(void)                   \
	{                                                                                          \
		request_register(#name, handler);                                                  \
	}                                                                                          \
	struct request
