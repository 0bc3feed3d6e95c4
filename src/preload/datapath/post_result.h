#pragma once

#include <stdbool.h>

/*
 * How far a send request has come in its post. Every step of the shortcut returns one of these, and
 * each means the same all the way up to ibv_post_send().
 */
enum post_result {
	/* It has had no effect that counts: bytes that were copied will be copied again. */
	POST_READY,	   /* nothing is known to be in its way */
	POST_BUSY,	   /* a lock is held, a CQ is full, or something changed during the try */
	POST_NO_RECEIVE,   /* the peer has posted none */
	POST_NO_BYTES,	   /* the peer's byte ring has no room */
	POST_NEEDS_ENGINE, /* another try would not help */

	POST_PLACED, /* its bytes are in the peer's memory; it has yet to take a receive, if any */
	POST_DELIVERED, /* it has had its whole effect on the peer, but has no completion yet */
	POST_COMPLETED, /* nothing is left to do */
};

/* Whether another try may go further, once someone else has moved. */
static inline bool post_is_blocked(enum post_result result)
{
	return result == POST_BUSY || result == POST_NO_RECEIVE || result == POST_NO_BYTES;
}
