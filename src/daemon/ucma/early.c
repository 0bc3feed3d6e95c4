#include "daemon/ucma/early.h"

#include "daemon/ucma/host.h"
#include "daemon/ucma/port.h"

#define GRACE (250 * MILLISECOND)

enum {
	MAX_EARLY = 64
}; /* of a port; more are rejected at once */

struct early_request {
	struct ucma_port *port;
	GList link;
	struct timer timer;
	struct cm_path sender;
	uint64_t service_id;
	uint32_t peer_id;
	uint8_t mad[CM_MAD_SIZE];
};

static void discard(struct early_request *request)
{
	timer_stop(&request->timer);
	g_queue_unlink(&request->port->early, &request->link);
	g_free(request);
}

static void release(struct timer *timer)
{
	struct early_request *request = container_of(timer, struct early_request, timer);

	cm_receive(request->port->cm, &request->sender, request->mad, clock_now(timer->loop));
	ucma_port_schedule(request->port);
	discard(request);
}

static bool has_listener(const struct host *host, uint64_t service_id)
{
	const GQueue *bound = ucma_bound_to(host, service_id);

	for (const GList *link = bound ? bound->head : NULL; link; link = link->next)
		if (((const struct ucma_id *)link->data)->state == UCMA_LISTENING)
			return true;
	return false;
}

/* A client that has given up must not leave a request behind. */
static void withdraw(struct ucma_port *port, uint32_t peer_id)
{
	for (GList *link = port->early.head, *next; link; link = next) {
		struct early_request *request = link->data;

		next = link->next;
		if (request->peer_id == peer_id)
			discard(request);
	}
}

bool ucma_hold_if_early(struct ucma_port *port, const struct cm_path *sender, const void *mad)
{
	const struct host *host = port->host;
	struct cm_message message;

	if (!host->fabric->profile.behaviour.waits || cm_decode(mad, &message))
		return false;
	if (message.attribute == UMAD_CM_ATTR_REJ)
		withdraw(port, message.local_id);
	if (message.attribute != UMAD_CM_ATTR_REQ || !g_hash_table_size(host->ucma->ids) ||
	    port->early.length >= MAX_EARLY || has_listener(host, message.service_id))
		return false;

	struct early_request *request = g_new(struct early_request, 1);

	*request = (struct early_request){ .port = port,
					   .link.data = request,
					   .sender = *sender,
					   .service_id = message.service_id,
					   .peer_id = message.local_id };
	memcpy(request->mad, mad, sizeof(request->mad));
	g_queue_push_tail_link(&port->early, &request->link);
	timer_init(&request->timer, host->fabric->loop, release);
	timer_start_after(&request->timer, GRACE);
	return true;
}

void ucma_release_early(const struct ucma_id *listener)
{
	HOST_PORTS_FOREACH(listener->host, port) {
		for (GList *link = port->ucma->early.head, *next; link; link = next) {
			struct early_request *request = link->data;

			next = link->next;
			if (request->service_id == listener->binding)
				release(&request->timer);
		}
	}
}

uint64_t ucma_first_early_deadline(const struct ucma_port *port)
{
	const struct early_request *oldest = port->early.head ? port->early.head->data : NULL;

	return oldest ? oldest->timer.entry.deadline : NEVER;
}

void ucma_discard_early(struct ucma_port *port)
{
	while (port->early.head)
		discard(port->early.head->data);
}
