/* What has plugged into the link, and the questions that are only passed on to it. */
#include "daemon/link/private.h"

void link_add_tap(struct link *link, struct link_tap *tap)
{
	link->taps = g_slist_append(link->taps, tap);
}

void link_add_filter(struct link *link, struct link_filter *filter)
{
	link->filters = g_slist_append(link->filters, filter);
}

void link_set_gateway(struct link *link, struct link_gateway *gateway)
{
	link->gateway = gateway;
}

void link_add_listener(struct link *link, struct link_listener *listener)
{
	link->listeners = g_slist_append(link->listeners, listener);
}

void link_unplug(struct link *link, const void *plugged)
{
	link->taps = g_slist_remove(link->taps, plugged);
	link->filters = g_slist_remove(link->filters, plugged);
	link->listeners = g_slist_remove(link->listeners, plugged);
	if (link->gateway == plugged)
		link->gateway = NULL;
}

void link_show(struct link *link, const struct frame *frame)
{
	for (GSList *each = link->taps; each; each = each->next)
		((struct link_tap *)each->data)->see(each->data, frame);
}

bool link_is_tapped(const struct link *link)
{
	return link->taps;
}

bool link_is_filtered(struct link *link, const struct port *a, const struct port *b)
{
	for (GSList *each = link->filters; each; each = each->next)
		if (((struct link_filter *)each->data)->watches(each->data, a->subnet, b->subnet))
			return true;
	return false;
}

void link_wake(struct link *link)
{
	LISTENERS_CALL(link, wake);
}

void link_routes_changed(struct link *link)
{
	LISTENERS_CALL(link, routes_changed);
}

void link_lose(struct link *link, const struct frame *frame, const char *cause, const char *text)
{
	LISTENERS_CALL(link, lost, frame, cause, text);
}

bool link_leaves_fabric(struct link *link, const struct subnet_port *source,
			const struct gid *destination)
{
	return link->gateway && link->gateway->reaches(link->gateway, source, destination);
}

bool link_is_full(struct link *link)
{
	return link->gateway && link->gateway->is_full(link->gateway);
}

uint32_t link_window(struct link *link, const struct port *source, const struct gid *destination,
		     uint32_t mtu)
{
	return link_leaves_fabric(link, source->subnet, destination)
		       ? link->gateway->window(link->gateway, mtu)
		       : 0;
}

/* Only one port is on the gateway, so a failure leaves nothing to undo. */
int link_join(struct link *link, const struct device *device, const struct gid *group)
{
	for (unsigned int i = 0; i < device->port_count; i++) {
		int error = link_leaves_fabric(link, device->ports[i].subnet, group)
				    ? link->gateway->join(link->gateway, group)
				    : 0;

		if (error)
			return error;
	}
	for (unsigned int i = 0; i < device->port_count; i++)
		subnet_port_join(device->ports[i].subnet, group);
	return 0;
}

void link_leave(struct link *link, const struct device *device, const struct gid *group)
{
	for (unsigned int i = 0; i < device->port_count; i++) {
		subnet_port_leave(device->ports[i].subnet, group);
		if (link_leaves_fabric(link, device->ports[i].subnet, group))
			link->gateway->leave(link->gateway, group);
	}
}
