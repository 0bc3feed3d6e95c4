/* The running fabric as text and as a picture. */
#include "subnet/private.h"

static const struct subnet_port *port_of(const struct subnet *subnet,
					 const struct topology_node *node, unsigned int port)
{
	return &subnet->nodes[node->index].ports[port];
}

static uint16_t present_lid(const void *subnet, const struct topology_node *node, unsigned int port)
{
	return port_of(subnet, node, port)->lid;
}

static bool is_down(const void *subnet, const struct topology_node *node, unsigned int port)
{
	return port_of(subnet, node, port)->state == IBV_PORT_DOWN;
}

void subnet_print(const struct subnet *subnet, GString *out)
{
	topology_print_state(subnet->topology,
			     &(struct topology_state){ present_lid, is_down, subnet }, out);
}

/* Names need no escaping: they are letters, digits and a little punctuation. */
static void draw_node(const struct subnet_node *node, GString *out)
{
	g_string_append_printf(out, "\t\"%s\" [shape=%s, label=\"%s", node->info->name,
			       node_is_switch(node) ? "box" : "ellipse", node->info->name);
	for (unsigned int p = 0; p <= node->info->port_count; p++)
		if (node->ports[p].lid)
			g_string_append_printf(out, "\\nLID %u", node->ports[p].lid);
	if (!node->powered)
		g_string_append(out, "\\noff\", style=dashed];\n");
	else if (node->cpu_stopped)
		g_string_append(out, "\\ncrashed\", color=red];\n");
	else
		g_string_append(out, "\"];\n");
}

static void draw_link(const struct subnet_port *port, GString *out)
{
	static const char *const looks[] = {
		[IBV_PORT_DOWN] = "label=\"Down\", color=red, style=dashed",
		[IBV_PORT_INIT] = "label=\"Init\", color=orange",
		[IBV_PORT_ARMED] = "label=\"Armed\", color=orange",
		[IBV_PORT_ACTIVE] = "tooltip=\"Active\", color=darkgreen",
	};

	g_string_append_printf(out, "\t\"%s\" -- \"%s\" [taillabel=%u, headlabel=%u, %s];\n",
			       port->node->info->name, port->peer->node->info->name, port->number,
			       port->peer->number, looks[MIN(port->state, port->peer->state)]);
}

void subnet_print_dot(const struct subnet *subnet, GString *out)
{
	g_string_append(out, "graph fabric {\n\tedge [fontsize=9];\n");
	for (unsigned int i = 0; i < subnet->topology->node_count; i++)
		draw_node(&subnet->nodes[i], out);
	/* Each link is drawn from its later node, which puts spines on top and hosts below. */
	for (unsigned int i = 0; i < subnet->topology->node_count; i++) {
		const struct subnet_node *node = &subnet->nodes[i];

		for (unsigned int p = 1; p <= node->info->port_count; p++) {
			const struct subnet_port *peer = node->ports[p].peer;

			if (peer && (peer->node < node || (peer->node == node && peer->number < p)))
				draw_link(&node->ports[p], out);
		}
	}
	g_string_append(out, "}\n");
}
