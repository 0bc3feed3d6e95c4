/*
 * A thread that blocks waits in three stages. It *spins* on the channel's `news`, *naps* on that as
 * a futex, and then *sleeps* in a read of the socket. Posters end the first two by themselves. Only
 * the third ends when the daemon dies, so the others have limits. As with an adapter's channel, a
 * signal's handler interrupts the nap and the sleep unless it has SA_RESTART.
 */
#include "preload/datapath/sleep.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "preload/datapath/wait.h"

static bool daemon_is_gone(const struct channel *channel)
{
	return process_alert(channel->object.process) & ALERT_DEAD;
}

static int read_socket(struct channel *channel, struct channel_page *page,
		       struct event_record *record, int flags)
{
	int error = event_socket_read(&channel->socket, record, flags);

	if (!error)
		page->in_socket--;
	return error;
}

static int try_socket(struct channel *channel, struct channel_page *page,
		      struct event_record *record)
{
	return page->in_socket || daemon_is_gone(channel)
		       ? read_socket(channel, page, record, MSG_DONTWAIT)
		       : EAGAIN;
}

/* Takes an event that is there. The two ways take turns, so that neither holds the other up. */
static int try_both(struct channel *channel, struct channel_page *page, struct event_record *record)
{
	bool socket_first = atomic_load_explicit(&channel->socket_first, memory_order_relaxed) &&
			    !daemon_is_gone(channel);
	int error = socket_first ? try_socket(channel, page, record) : EAGAIN;
	struct cq *cq = error == EAGAIN ? channel_read_pipe(channel, page) : NULL;

	if (cq)
		*record = (struct event_record){ (uintptr_t)cq };
	else if (error == EAGAIN)
		error = try_socket(channel, page, record);
	if (cq || !error)
		atomic_store_explicit(&channel->socket_first, cq, memory_order_relaxed);
	return cq ? 0 : error;
}

/*
 * For a descriptor that does not block. The program may have seen it readable, so an event that the
 * daemon is moving must be waited for. Any call returns after the move.
 */
static int take_or_refuse(struct channel *channel, struct channel_page *page,
			  struct event_record *record, uint32_t moves)
{
	int error = EAGAIN;
	struct call call;

	while (error == EAGAIN && (moves % 2 || page->moves != moves)) {
		call_init(&call, VERBS_IDLE, NO_OBJECT, 0);
		if (call_daemon(channel->object.process, &call))
			return try_both(channel, page, record);
		moves = page->moves;
		error = try_both(channel, page, record);
	}
	return error;
}

static void stop_sleeping(void *page)
{
	((struct channel_page *)page)->sleepers--;
}

/* We count ourselves and then look at the pipe, which pairs with send_ticket(). */
static int sleep_on_socket(struct channel *channel, struct channel_page *page,
			   struct event_record *record)
{
	int error;

	page->sleepers++;
	pthread_cleanup_push(stop_sleeping, page);
	error = try_both(channel, page, record);
	if (error == EAGAIN)
		error = read_socket(channel, page, record, 0);
	pthread_cleanup_pop(true);
	return error;
}

/* `news` is from before the last look, which found nothing. */
static int block(struct channel *channel, struct channel_page *page, struct event_record *record,
		 uint32_t news)
{
	bool spins = true;
	int error = EAGAIN;

	while (error == EAGAIN) {
		if (daemon_is_gone(channel))
			return sleep_on_socket(channel, page, record);
		spins = spins && spin_for_news(page, news);
		error = spins ? 0 : nap_for_news(page, news);
		if (error)
			return error == EINTR ? error : sleep_on_socket(channel, page, record);
		pthread_testcancel();
		news = page->news;
		error = try_both(channel, page, record);
	}
	return error;
}

int channel_read(struct channel *channel, struct event_record *record)
{
	struct channel_page *page = channel->page;
	uint32_t news, moves;
	long flags;
	int error;

	if (!page)
		return event_socket_read(&channel->socket, record, 0);
	pthread_testcancel();
	news = page->news;
	moves = page->moves;
	error = try_both(channel, page, record);
	if (!error)
		expect_another_event(page);
	if (error != EAGAIN)
		return error;
	flags = syscall(SYS_fcntl, channel->fd, F_GETFL);
	if (flags < 0)
		return errno;
	return flags & O_NONBLOCK ? take_or_refuse(channel, page, record, moves)
				  : block(channel, page, record, news);
}
