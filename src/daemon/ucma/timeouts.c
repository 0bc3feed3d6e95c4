#include "daemon/ucma/timeouts.h"

#include "daemon/ucma/alternate.h"
#include "daemon/ucma/early.h"
#include "daemon/ucma/port.h"
#include "daemon/ucma/resolve.h"

/* After a migration, an id's messages use another port of its adapter. */
static void note_loss(const struct subnet_port *end, const struct cm_message *message, bool sent)
{
	const struct device *device = port_of(end) ? port_of(end)->device : NULL;

	for (unsigned int i = 0; device && i < device->port_count; i++)
		cm_note_loss(device->ports[i].ucma->cm, message, sent);
}

static void on_lost(struct link_listener *listener, const struct frame *frame, const char *cause,
		    const char *text)
{
	struct cm_message message;

	if (!frame->mad || cm_decode(frame->mad->data, &message))
		return;
	note_loss(frame->source, &message, true);
	note_loss(frame->destination, &message, false);
}

const struct link_listener ucma_loss_listener = { .lost = on_lost };

static bool path_is_dead(void *context, const struct cm_path *path)
{
	const struct ucma_port *port = ucma_port_at_start(context, path);
	struct subnet_route route = subnet_route(port->subnet, &path->address, path->pkey,
						 (struct subnet_traffic){ 0 });
	const struct host *peer = route.drop ? NULL : host_behind(route.port);

	return !peer || peer->state != HOST_RUNNING;
}

/* With no SM but the embedded one, which answers at once, a question that waits has been lost. */
static void survey_port(struct ucma_port *port, struct timeouts *timeouts)
{
	cm_survey_timeouts(port->cm, timeouts, path_is_dead);
	mad_agent_survey_timeouts(port->sa_agent, timeouts);
	timeouts_note(timeouts, (struct timeout){ TIMEOUT_UNCERTAIN,
						  .failure = ucma_first_early_deadline(port) });
	if (timeouts->skip)
		ucma_port_schedule(port);
}

/* The timers of a crashed host stand still. */
void ucma_survey_timeouts(struct fabric *fabric, struct timeouts *timeouts)
{
	for (struct host *host = fabric->hosts; host < fabric->hosts + fabric->host_count; host++) {
		if (host->state != HOST_RUNNING || !host->ucma->last_number)
			continue;

		g_autoptr(GList) ids = g_hash_table_get_values(host->ucma->ids);

		for (const GList *link = ids; link; link = link->next)
			ucma_survey_resolving(link->data, timeouts);
		HOST_PORTS_FOREACH(host, port)
			survey_port(port->ucma, timeouts);
	}
}
