/* What consumers and posters ask for in order to use a channel's event pipe. */
#include <errno.h>

#include "daemon/adapter/objects/event_pipe.h"
#include "daemon/adapter/verbs/handlers.h"

int verb_set_event_pipe(struct verb *verb)
{
	struct channel *channel = (struct channel *)verb->object;

	if (verb->message->fd_count != 1) {
		event_pipe_close(channel);
		return 0;
	}
	if (!event_pipe_open(channel, message_take_fd(verb->message, 0)))
		return -ENOMEM;
	verb->reply.pipe = verb->owner->last_pipe;
	verb->fd = event_pipe_fd(channel, verb->reply.pipe);
	return 0;
}

int verb_get_event_pipe(struct verb *verb)
{
	const struct process *consumer = process_by_id(verb->adapters, verb->request.pipe.consumer);
	const struct cq *cq = consumer && !verb->client->guest
				      ? object_of_kind(consumer, verb->request.pipe.cq, OBJECT_CQ)
				      : NULL;

	verb->fd = cq ? event_pipe_fd(cq->channel, verb->request.pipe.id) : -1;
	return verb->fd < 0 ? -ENOENT : 0;
}
