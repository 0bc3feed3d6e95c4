#include "daemon/adapter/module.h"
#include "daemon/adapter/engine/egress.h"
#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/engine/timeouts.h"
#include "daemon/adapter/memory/mem_fd.h"
#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/objects/event_pipe.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/shortcut/shortcut.h"
#include "daemon/adapter/verbs/doorbell.h"
#include "daemon/adapter/verbs/verbs.h"

static bool start(struct fabric *fabric, GString *error)
{
	struct adapters *adapters = g_new(struct adapters, 1);

	*adapters = (struct adapters){ fabric, fabric->loop, fabric->link,
				       .processes = g_hash_table_new(NULL, NULL) };
	memory_start(adapters, egress_release_ack);
	shortcut_start(adapters);
	engines_start(adapters);
	fabric->adapters = adapters;
	return true;
}

static void stop(struct fabric *fabric)
{
	struct adapters *adapters = fabric->adapters;

	task_cancel(&adapters->barrier);
	g_queue_clear(&adapters->at_barrier);
	engines_stop(adapters);
	shortcut_stop(adapters);
	memory_stop(adapters);
	for (unsigned int i = 0; i < fabric->device_count; i++)
		g_clear_pointer(&fabric->devices[i].adapter, adapter_free);
	adapters_free_pages(adapters);
	segments_clear(&adapters->segments);
	g_hash_table_unref(adapters->processes);
	g_slist_free(adapters->subscribers);
	g_clear_pointer(&fabric->adapters, g_free);
}

static void harvest_counters(struct fabric *fabric)
{
	qps_foreach(fabric->adapters, gates_harvest);
}

static void follow_port_mtu(struct qp *qp)
{
	if (qp->transport.type == IBV_QPT_UD && qp_port(qp) &&
	    transport_mtu(&qp->transport) != 128U << qp_port(qp)->subnet->mtu) {
		gates_close(qp);
		transport_set_datagram_mtu(&qp->transport, qp_port(qp)->subnet->mtu);
	}
}

static void port_changed(struct port *port, unsigned int changes)
{
	adapters_new_epoch(port->device->host->fabric);
	if (changes & PORT_CHANGED_OTHER)
		qps_foreach(port->device->host->fabric->adapters, follow_port_mtu);
	port_raise_events(port, changes);
}

/* A crashed host answers no call, not even from a process that the fault has spared. */
static void host_changing(struct host *host, enum host_state next)
{
	adapters_new_epoch(host->fabric);
}

static bool release_descriptor(struct fabric *fabric)
{
	return event_pipes_close_one(fabric->adapters) ||
	       mem_fd_withdraw_one(fabric->adapters, gates_close_all);
}

const struct module adapter_module = {
	.start = start,
	.stop = stop,
	.client_gone = process_leave,
	.verbs = verbs_serve,
	.host_changing = host_changing,
	.port_changed = port_changed,
	.violations_changed = adapters_new_epoch,
	.routes_changing = adapters_new_epoch,
	.harvest_counters = harvest_counters,
	.before_sleep = doorbells_before_sleep,
	.survey_timeouts = engines_survey_timeouts,
	.release_descriptor = release_descriptor,
};
