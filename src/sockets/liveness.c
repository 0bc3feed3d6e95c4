#include "sockets/liveness.h"

#include <errno.h>
#include <rdma/rdma_cma.h>

#include "sockets/descriptors.h"
#include "sockets/link.h"
#include "sockets/service.h"
#include "watch/weft-watch.h"

static struct weft_watch *watch;

static void close_watch(void)
{
	service_ignore(weft_watch_fd(watch));
	weft_watch_close(watch);
	watch = NULL;
}

int liveness_add(struct rdma_cm_id *id)
{
	int error;

	if (!settings.timeout_ms)
		return 0;
	if (!watch) {
		/* A trap would end connections that a short loss of the port need not disturb. */
		small_numbers_take();
		watch = weft_watch_open(settings.timeout_ms, WEFT_WATCH_NO_TRAPS);
		small_numbers_free();
		if (!watch)
			return -errno;
		error = service_listen(weft_watch_fd(watch), SOURCE_WATCH);
		if (error) {
			close_watch();
			return error;
		}
	}
	return weft_watch_add_peer(watch, id);
}

void liveness_remove(struct rdma_cm_id *id)
{
	if (watch)
		weft_watch_remove(watch, rdma_get_peer_addr(id));
}

/* Those to every host, if `host` is NULL. */
static void fail_links(const union address *host, int error)
{
	struct connection *connection;
	union address peer;

	devices_poll();
	LIST_FOREACH(connection, &connections, entry) {
		if (!connection->link || !connection->link->watched)
			continue;
		address_from(&peer, rdma_get_peer_addr(connection->id), sizeof(peer));
		if (host && !address_same_host(host, &peer))
			continue;
		connection->link->watched = host;
		link_break(connection->link, error, 0);
	}
}

void liveness_take_events(void)
{
	struct weft_watch_event event;
	union address host;
	int result = 0;

	while (watch && (result = weft_watch_next(watch, &event)) > 0) {
		address_from(&host, (struct sockaddr *)&event.address, sizeof(host));
		if (event.state == WEFT_WATCH_DOWN)
			fail_links(&host, ETIMEDOUT);
	}
	/* A want of memory costs one probe. Anything else means that rdma_cm is gone. */
	if (result < 0 && result != -ENOMEM) {
		fail_links(NULL, ENODEV);
		close_watch();
	}
}

void liveness_after_fork(void)
{
	if (watch)
		close_watch();
}
