/* Gives each host port a CM, and connects that to the port's QP1 and to the clock. */
#include <sys/random.h>

#include "daemon/module.h"
#include "daemon/ucma/private.h"
#include "ipc/limits.h"

struct ucma_port *ucma_port_of(const struct subnet_port *port)
{
	return &host_of_port(port)->cm->ports[port->number];
}

int ucma_pkey_index(const struct ucma_port *port, uint16_t pkey)
{
	return subnet_port_match_pkey(port->subnet, pkey | PKEY_FULL_MEMBER);
}

void ucma_port_schedule(struct ucma_port *port)
{
	bool running = host_of_port(port->subnet)->state == HOST_RUNNING;

	timer_start(&port->timer, running ? cm_deadline(port->cm) : NEVER);
}

static void run_timers(struct timer *timer)
{
	struct ucma_port *port = container_of(timer, struct ucma_port, timer);

	cm_run(port->cm, clock_now());
	ucma_port_schedule(port);
}

static void send_mad(void *context, const struct cm_path *path, const void *mad)
{
	struct ucma_port *port = context;
	const struct host *host = host_of_port(port->subnet);
	int pkey_index = ucma_pkey_index(port, path->pkey);
	struct ib_uverbs_ah_attr to;

	if (host->state != HOST_RUNNING || host->device_removed || pkey_index < 0 ||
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

	if (host_of_port(local)->device_removed)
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
	cm_receive(port->cm, &sender, message->data, clock_now());
	ucma_port_schedule(port);
}

static int start_port(struct ucma_port *port, struct subnet_port *subnet)
{
	struct cm_config config = { .ca_guid = subnet->node->info->guid,
				    .ack_delay = LOCAL_CA_ACK_DELAY,
				    .roce = ucma_is_roce(),
				    .callbacks = { .send = send_mad,
						   .request = ucma_on_request,
						   .event = ucma_on_event,
						   .refused = ucma_on_refused },
				    .context = port };
	struct mad_agent_config agent = { .qpn = 1,
					  .mgmt_class = UMAD_CLASS_CM,
					  .class_version = CM_CLASS_VERSION,
					  .methods = { 1 << UMAD_METHOD_SEND },
					  .receive = receive_mad,
					  .context = port };

	/* Not from --seed, which the log shows and which users choose to be short. */
	if (getentropy(config.seed, sizeof(config.seed)))
		return -errno;
	port->subnet = subnet;
	port->timer.fire = run_timers;
	port->cm = cm_create(&config);
	return mad_agent_register(subnet, &agent, &port->cm_agent) ?: ucma_sa_start(port);
}

static bool start(GString *error)
{
	for (struct host *host = fabric.hosts; host < fabric.hosts + fabric.host_count; host++) {
		struct cm_host *cm = host->cm = g_new0(struct cm_host, 1);
		struct subnet_port *port;

		cm->ids = g_hash_table_new(NULL, NULL);
		cm->groups = g_hash_table_new(NULL, NULL);
		cm->bindings = g_hash_table_new_full(NULL, NULL, NULL, g_free);
		cm->neighbours = g_hash_table_new_full(NULL, NULL, NULL, g_free);
		cm->ports = g_new0(struct ucma_port, host->node->info->port_count + 1);
		for (unsigned int number = 1; (port = host_port(host, number)); number++) {
			int failure = start_port(&cm->ports[number], port);

			if (failure) {
				g_string_printf(error, "cannot start the CM of %s: %s", host->name,
						g_strerror(-failure));
				return false;
			}
		}
	}
	return true;
}

static void stop(void)
{
	for (struct host *host = fabric.hosts; host < fabric.hosts + fabric.host_count; host++) {
		struct cm_host *cm = host->cm;

		for (unsigned int number = 1; host_port(host, number); number++) {
			struct ucma_port *port = &cm->ports[number];

			timer_stop(&port->timer);
			ucma_discard_early(port);
			mad_agent_unregister(port->sa_agent);
			mad_agent_unregister(port->cm_agent);
			cm_destroy(port->cm);
		}
		g_free(cm->ports);
		g_hash_table_destroy(cm->neighbours);
		g_hash_table_destroy(cm->bindings);
		g_hash_table_destroy(cm->groups);
		g_hash_table_destroy(cm->ids);
		g_clear_pointer(&host->cm, g_free);
	}
}

/* A host that loses power needs no more: its files are closed while it can send nothing. */
static void host_changed(struct host *host, enum host_state before)
{
	for (unsigned int number = 1; host_port(host, number); number++) {
		ucma_port_schedule(&host->cm->ports[number]);
		if (host->state == HOST_OFF)
			ucma_discard_early(&host->cm->ports[number]);
	}
}

static void port_changed(struct subnet_port *port, unsigned int changes)
{
	struct cm_host *cm = host_of_port(port)->cm;

	if (changes & PORT_LEFT_ACTIVE)
		g_hash_table_remove_all(cm->neighbours);
	if (changes & (PORT_LEFT_ACTIVE | PORT_CHANGED_LID | PORT_CLIENT_REREGISTER))
		ucma_groups_lost(ucma_port_of(port));
}

/*
 * Each id on the adapter can then only be destroyed. A failure is a removal too: Linux recovers
 * from one by taking the device away and adding a new one.
 */
static void device_failed(struct host *host)
{
	GHashTableIter iterator;
	void *value;

	g_hash_table_iter_init(&iterator, host->cm->ids);
	while (g_hash_table_iter_next(&iterator, NULL, &value)) {
		struct ucma_id *id = value;

		if (!id->port)
			continue;
		ucma_id_detach(id);
		id->state = UCMA_REMOVED;
		if (id->uid)
			ucma_event_add(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
	}
}

MODULE(ucma, .order = ORDER_MANAGEMENT, .start = start, .stop = stop, .host_changed = host_changed,
       .device_failed = device_failed, .port_changed = port_changed,
       .host_status = ucma_host_status);
