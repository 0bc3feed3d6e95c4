/* The link as a module: it takes the subnet's MADs, and passes on that routes are changing. */
#include "daemon/link/private.h"

/*
 * A MAD has waited in the subnet's own queue, so it is routed at once. One for a program's UD QP
 * travels as data. SMPs, and what a switch sends, are only shown to the taps: they pass no filter,
 * so that a subnet manager can always do its work.
 */
static bool take_mad(struct fabric *fabric, struct subnet_port *source,
		     const struct mad_packet *mad)
{
	struct frame frame = frame_of_mad(source, mad);

	if (mad->destination_qp > 1) {
		link_send(fabric->link, source, &frame.packet, false);
		link_wake(fabric->link);
		return true;
	}
	link_show(fabric->link, &frame);
	if (!mad->source_qp || !port_of(source))
		return false;
	link_carry(fabric->link, &frame, 1);
	return true;
}

static void observe_smp(struct fabric *fabric, struct subnet_port *source,
			const struct mad_packet *mad)
{
	struct frame frame = frame_of_mad(source, mad);

	link_show(fabric->link, &frame);
}

static void routes_changing(struct fabric *fabric)
{
	link_routes_changed(fabric->link);
}

static bool start(struct fabric *fabric, GString *error)
{
	fabric->link = g_new0(struct link, 1);
	fabric->link->fabric = fabric;
	link_init_delay(fabric->link);
	return true;
}

static void stop(struct fabric *fabric)
{
	link_clear_queue(fabric->link);
	link_clear_delay(fabric->link);
	g_clear_pointer(&fabric->link, g_free);
}

const struct module link_module = {
	.start = start,
	.stop = stop,
	.take_mad = take_mad,
	.observe_smp = observe_smp,
	.routes_changing = routes_changing,
};
