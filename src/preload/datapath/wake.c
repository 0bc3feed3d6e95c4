#include "preload/datapath/wake.h"

#include <sched.h>

#include "ipc/ticket.h"
#include "preload/datapath/shortcut_push.h"
#include "preload/objects/channel.h"

/* The page of the CQ's channel, if a record in its pipe would now reach the consumer; or NULL. */
static struct channel_page *open_channel(struct process_page *consumer, const struct cq_shared *cq)
{
	struct channel_page *page = &consumer->channels[cq->channel_page % CHANNEL_PAGES];

	return pipe_is_usable(page->pipe) && !page->sleepers ? page : NULL;
}

/*
 * Returns false if the daemon must be told. The ticket is finished last, so that the next poster
 * tells the daemon if we stall anywhere in here. The daemon takes over one that stays unfinished.
 *
 * We open the ticket and then read `pipe`, which pairs with the daemon's event_pipe_close(). We
 * write and then read `sleepers`; a sleeper counts itself and then looks at the pipe.
 */
static bool send_ticket(struct cq_shared *cq, struct channel_page *page,
			const struct event_pipe *pipe)
{
	struct ticket_record record = { cq->id, pipe && pipe->fd.inode ? ticket_open(cq) : 0 };

	if (!record.ticket)
		return !cq_owes_event(cq);
	page->in_pipe++;
	if (page->pipe != pipe->id ||
	    syscall(SYS_write, pipe->fd.fd, &record, sizeof(record)) != sizeof(record))
		return false;
	channel_announce(page);
	if (page->sleepers)
		return false;
	ticket_finish(cq, record.ticket);
	return true;
}

bool wake_own_consumer(struct cq *cq)
{
	struct process *process = cq->object.process;
	struct channel_page *page;
	struct event_pipe *pipe;
	bool woken;

	if (!cq_owes_event(cq->ring.shared))
		return true;
	page = cq->ibv.channel ? open_channel(process->page, cq->ring.shared) : NULL;
	if (!page || (process_alert(process) & ALERT_DEAD))
		return false;
	pipe = event_pipe_share(process, &channel_of(cq->ibv.channel)->pipe);
	woken = send_ticket(cq->ring.shared, page, pipe);
	event_pipe_put(process, pipe);
	return woken;
}

/* Inside a call, with the gate open. */
static bool wake_peer(struct process *process, struct destination *destination)
{
	struct cq_shared *cq = destination->cq.ring.shared;
	struct channel_page *page;
	uint32_t id;

	if (!cq_owes_event(cq))
		return true;
	page = open_channel(destination->peer->page, cq);
	id = page ? page->pipe : 0;
	if (!pipe_is_usable(id))
		return false;
	if (!destination->pipe || destination->pipe->id != id)
		event_pipe_replace(process, &destination->pipe,
				   event_pipe_get(process, destination->peer->id, cq->id, id));
	atomic_store_explicit(&page->poster_cpu, sched_getcpu(), memory_order_relaxed);
	return send_ticket(cq, page, destination->pipe);
}

/* The peer's queues may be touched only inside a call, as for a push. */
void wake_consumers(struct qp *qp, struct destination *destination)
{
	bool woken = true;

	if (destination && destination->cq.ring.shared) {
		enter(qp);
		woken = destination_is_open(destination) &&
			wake_peer(qp->queues.object.process, destination);
		leave(qp);
	}
	if (!wake_own_consumer(cq_of(qp->ibv.send_cq)) || !woken)
		ring_doorbell(&qp->queues.object);
}
