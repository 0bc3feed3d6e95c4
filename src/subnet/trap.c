/* The traps that an SMA sends to its SM. */
#include "subnet/private.h"

enum {
	TRAP_INTERVAL_MS = 500,
	TRAP_TRIES = 10,
};

static void fill_notice(const struct trap *trap, struct mad_notice *notice)
{
	const struct subnet_port *port = trap->port;

	notice->producer = htobe16(port->node->info->type);
	notice->trap = htobe16(trap->number);
	notice->issuer_lid = htobe16(port->lid);
	if (trap->number == UMAD_SM_LINK_STATE_CHANGED_TRAP) {
		notice->type = NOTICE_GENERIC | NOTICE_URGENT;
		notice->link.lid = htobe16(port->lid);
	} else {
		notice->type = NOTICE_GENERIC | NOTICE_INFORMATIONAL;
		notice->local.lid = htobe16(port->lid);
		notice->local.capabilities = htobe32(port->capabilities);
		notice->local.capabilities2 = htobe16(port->capabilities2);
	}
}

static void trap_send(void *context)
{
	struct trap *trap = context;
	struct subnet_port *port = trap->port;
	struct mad_notice notice = { 0 };
	struct umad_smp smp = {
		.base_version = UMAD_BASE_VERSION,
		.mgmt_class = UMAD_CLASS_SUBN_LID_ROUTED,
		.class_version = 1,
		.method = UMAD_METHOD_TRAP,
		.tid = htobe64(trap->tid),
		.attr_id = htobe16(UMAD_ATTR_NOTICE),
	};
	struct mad_packet packet = {
		.address = { .slid = port->lid, .dlid = port->sm_lid, .sl = port->sm_sl },
		.pkey = PKEY_DEFAULT,
	};

	fill_notice(trap, &notice);
	memcpy(smp.data, &notice, sizeof(smp.data));
	memcpy(packet.data, &smp, sizeof(smp));
	if (trap->tries_left == TRAP_TRIES)
		subnet_log(port->node, "trap", "trap %u goes to the SM at LID %u", trap->number,
			   port->sm_lid);
	delivery_send(port, &packet);
	if (--trap->tries_left)
		subnet_timer_start(&port->node->subnet->timers, &trap->timer, TRAP_INTERVAL_MS);
}

void trap_init(struct trap *trap, struct subnet_port *port, uint16_t number)
{
	*trap = (struct trap){ .port = port, .number = number, .timer = { trap_send, trap } };
}

void trap_raise(struct trap *trap)
{
	struct subnet *subnet = trap->port->node->subnet;

	if (!trap->port->lid || !trap->port->sm_lid)
		return;
	trap->tid = ++subnet->last_trap_tid;
	trap->tries_left = TRAP_TRIES;
	subnet_timer_start(&subnet->timers, &trap->timer, 0);
}

void trap_repress(struct subnet_port *port, uint64_t tid)
{
	if (port->private->link_trap.tid == tid)
		subnet_timer_stop(&port->private->link_trap.timer);
	if (port->private->local_trap.tid == tid)
		subnet_timer_stop(&port->private->local_trap.timer);
}
