/* Gives each host port a CM, and connects that to the port's QP1 and to the clock. */
#include "daemon/ucma/module.h"

#include <sys/random.h>

#include "daemon/ucma/alternate.h"
#include "daemon/ucma/commands.h"
#include "daemon/ucma/connect.h"
#include "daemon/ucma/early.h"
#include "daemon/ucma/event.h"
#include "daemon/ucma/host.h"
#include "daemon/ucma/id.h"
#include "daemon/ucma/multicast.h"
#include "daemon/ucma/port.h"
#include "daemon/ucma/report.h"
#include "daemon/ucma/sa.h"
#include "daemon/ucma/timeouts.h"
#include "ipc/limits.h"

static void run_timers(struct timer *timer)
{
	struct ucma_port *port = container_of(timer, struct ucma_port, timer);

	cm_run(port->cm, clock_now(timer->loop));
	ucma_port_schedule(port);
}

static void send_mad(void *context, const struct cm_path *path, const void *mad)
{
	struct ucma_port *port = ucma_port_at_start(context, path);
	int pkey_index = ucma_pkey_index(port, path->pkey);
	struct ib_uverbs_ah_attr to;

	if (port->host->state != HOST_RUNNING || port->device->removed || pkey_index < 0 ||
	    ucma_describe_path(port, path, &to))
		return;

	struct mad_message message = { .peer = { .qpn = 1,
						 .qkey = UMAD_QKEY,
						 .lid = to.dlid,
						 .sl = to.sl,
						 .path_bits = to.src_path_bits,
						 .pkey_index = pkey_index,
						 .global = to.is_global,
						 .gid_index = to.grh.sgid_index,
						 .hop_limit = to.grh.hop_limit,
						 .traffic_class = to.grh.traffic_class,
						 .flow_label = to.grh.flow_label,
						 .gid = path->address.dgid },
				       .data = mad,
				       .length = CM_MAD_SIZE };

	mad_agent_send(port->cm_agent, &message);
}

static void receive_mad(void *context, const struct mad_message *message)
{
	struct ucma_port *port = context;
	const struct subnet_port *local = port->subnet;
	const struct mad_peer *peer = &message->peer;
	struct cm_path sender = { .address = { .slid = local->lid | peer->path_bits,
					       .dlid = peer->lid,
					       .sl = peer->sl,
					       .global = peer->global,
					       .sgid = local->gids[0] },
				  .pkey = local->pkeys[peer->pkey_index],
				  .mtu = local->mtu };

	if (port->device->removed)
		return;
	if (peer->global) {
		sender.address.sgid = local->gids[peer->gid_index];
		sender.address.dgid = peer->gid;
		sender.address.hop_limit = UINT8_MAX;
		sender.address.traffic_class = peer->traffic_class;
		sender.address.flow_label = peer->flow_label;
	}
	if (ucma_hold_if_early(port, &sender, message->data))
		return;
	port = ucma_port_addressed(port, message->data);
	cm_receive(port->cm, &sender, message->data, clock_now(port->host->fabric->loop));
	ucma_port_schedule(port);
}

/* 0 or a negative errno. Either way, stop_port() undoes it. */
static int start_port(struct port *owner)
{
	struct ucma_port *port = owner->ucma = g_new0(struct ucma_port, 1);
	struct fabric *fabric = owner->device->host->fabric;
	struct cm_config config = { .ca_guid = owner->device->node->info->guid,
				    .ack_delay = LOCAL_CA_ACK_DELAY,
				    .roce = fabric_is_roce(fabric),
				    .callbacks = { .send = send_mad,
						   .request = ucma_on_request,
						   .event = ucma_on_event,
						   .refused = ucma_on_refused,
						   .alternate = ucma_on_alternate },
				    .context = port };
	struct mad_agent_config agent = { .qpn = 1,
					  .mgmt_class = UMAD_CLASS_CM,
					  .class_version = CM_CLASS_VERSION,
					  .methods = { 1 << UMAD_METHOD_SEND },
					  .receive = receive_mad,
					  .context = port };
	const uint64_t seed[] = { fabric->options.seed, owner->device->host->number, owner->index };

	/* Other machines must not guess ids, and --seed is short and shows in the log. */
	if (!fabric->options.wire)
		memcpy(config.seed, seed, sizeof(seed));
	else if (getentropy(config.seed, sizeof(config.seed)))
		return -errno;
	port->host = owner->device->host;
	port->device = owner->device;
	port->subnet = owner->subnet;
	timer_init(&port->timer, fabric->loop, run_timers);
	port->cm = cm_create(&config);
	return mad_agent_register(port->subnet, &agent, &port->cm_agent) ?: ucma_sa_start(port);
}

static void stop_port(struct ucma_port *port)
{
	timer_stop(&port->timer);
	ucma_discard_early(port);
	g_clear_pointer(&port->sa_agent, mad_agent_unregister);
	g_clear_pointer(&port->cm_agent, mad_agent_unregister);
	g_clear_pointer(&port->cm, cm_destroy);
	g_free(port);
}

static void stop(struct fabric *fabric)
{
	link_unplug(fabric->link, &ucma_loss_listener);
	for (struct host *host = fabric->hosts; host < fabric->hosts + fabric->host_count; host++) {
		HOST_PORTS_FOREACH(host, port)
			g_clear_pointer(&port->ucma, stop_port);
		g_clear_pointer(&host->ucma, ucma_host_free);
	}
}

static bool start(struct fabric *fabric, GString *error)
{
	for (struct host *host = fabric->hosts; host < fabric->hosts + fabric->host_count; host++) {
		host->ucma = ucma_host_new();
		HOST_PORTS_FOREACH(host, port) {
			int failure = start_port(port);

			if (failure) {
				g_string_printf(error, "cannot start the CM of %s: %s", host->name,
						g_strerror(-failure));
				stop(fabric);
				return false;
			}
		}
	}
	if (fabric->options.fast_timeouts)
		link_add_listener(fabric->link, (struct link_listener *)&ucma_loss_listener);
	return true;
}

/* A host that loses power needs no more: its files are closed while it can send nothing. */
static void host_changed(struct host *host, enum host_state before)
{
	HOST_PORTS_FOREACH(host, port) {
		ucma_port_schedule(port->ucma);
		if (host->state == HOST_OFF)
			ucma_discard_early(port->ucma);
	}
}

static void port_changed(struct port *port, unsigned int changes)
{
	ucma_withdraw_foresight(port->device->host);
	if (changes & PORT_LEFT_ACTIVE)
		g_hash_table_remove_all(port->device->host->ucma->neighbours);
	if (changes & (PORT_LEFT_ACTIVE | PORT_CHANGED_LID | PORT_CLIENT_REREGISTER))
		ucma_groups_lost(port->ucma);
}

/*
 * Each id on the adapter can then only be destroyed. A failure is a removal too: Linux recovers
 * from one by taking the device away and adding a new one.
 */
static void device_failed(struct device *device)
{
	GHashTableIter iterator;
	void *value;

	g_hash_table_iter_init(&iterator, device->host->ucma->ids);
	while (g_hash_table_iter_next(&iterator, NULL, &value)) {
		struct ucma_id *id = value;

		if (!id->port || id->port->device != device)
			continue;
		ucma_id_detach(id);
		id->state = UCMA_REMOVED;
		if (id->uid)
			ucma_event_add(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
	}
}

/* As in Linux, ids that are bound to no device hear nothing, and the others work on. */
static void address_changed(struct port *port)
{
	g_autoptr(GList) ids = g_hash_table_get_values(port->device->host->ucma->ids);

	for (const GList *link = ids; link; link = link->next) {
		struct ucma_id *id = link->data;

		if (id->port == port->ucma && id->uid)
			ucma_event_add(id, RDMA_CM_EVENT_ADDR_CHANGE, 0);
	}
}

static void client_gone(struct client *client)
{
	ucma_withdraw_foresight(client->host);
}

const struct module ucma_module = {
	.start = start,
	.stop = stop,
	.drivers = (const struct device_driver *const[]){ &rdma_cm_driver, NULL },
	.client_gone = client_gone,
	.host_changed = host_changed,
	.device_failed = device_failed,
	.port_changed = port_changed,
	.address_changed = address_changed,
	.survey_timeouts = ucma_survey_timeouts,
	.host_status = ucma_host_status,
};
