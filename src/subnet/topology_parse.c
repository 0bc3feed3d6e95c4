/* Makes a topology of a file's lines: joins the cables, checks the GUIDs, finds the hosts. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <string.h>

#include "subnet/topology_text.h"

enum {
	SUFFIX_ROOM = 8, /* for "-4096" */
};

static struct text_node *node_at(const struct topology_text *text, unsigned int index)
{
	return &g_array_index(text->nodes, struct text_node, index);
}

static unsigned int caseless_hash(const void *key)
{
	unsigned int hash = 0;

	for (const char *c = key; *c; c++)
		hash = hash * 33 + g_ascii_tolower(*c);
	return hash;
}

static gboolean caseless_equal(const void *a, const void *b)
{
	return !g_ascii_strcasecmp(a, b);
}

static bool is_free_for(const struct topology_port *port, const struct topology_node *peer,
			unsigned int peer_port)
{
	return !port->peer || (port->peer == peer && port->peer_port == peer_port);
}

static bool join(const struct text_link *link, const struct text_node *far,
		 struct topology_error *error)
{
	struct topology_node *peer = far->node;
	const struct topology_port *near_port = &link->node->ports[link->port];

	if (link->peer_port < 1 || link->peer_port > peer->port_count)
		return topology_fail(error, link->line,
				     "\"%.64s\" has no port %u: it has ports 1 to %u", far->id,
				     link->peer_port, peer->port_count);

	struct topology_port *far_port = &peer->ports[link->peer_port];

	if (near_port == far_port)
		return topology_fail(error, link->line, "port %u is connected to itself",
				     link->port);
	if (!is_free_for(near_port, peer, link->peer_port))
		return topology_fail(
			error, link->line, "port %u is already connected to port %u of \"%s\"",
			link->port, near_port->peer_port, near_port->peer->description);
	if (!is_free_for(far_port, link->node, link->port))
		return topology_fail(
			error, link->line,
			"port %u of \"%.64s\" is already connected to port %u of \"%s\"",
			link->peer_port, far->id, far_port->peer_port, far_port->peer->description);
	if (peer->type == NODE_HOST && !far_port->guid)
		far_port->guid = link->peer_guid;
	if (!near_port->peer || link->has_rate)
		topology_connect(link->node, link->port, peer, link->peer_port, link->rate);
	return true;
}

static bool join_cables(const struct topology_text *text, struct topology_error *error)
{
	g_autoptr(GHashTable) by_id = g_hash_table_new(caseless_hash, caseless_equal);

	for (unsigned int i = 0; i < text->nodes->len; i++) {
		struct text_node *entry = node_at(text, i);
		const struct text_node *earlier = g_hash_table_lookup(by_id, entry->id);

		if (earlier)
			return topology_fail(error, entry->line,
					     "\"%.64s\" is already defined on line %u", entry->id,
					     earlier->line);
		g_hash_table_insert(by_id, entry->id, entry);
	}
	for (unsigned int i = 0; i < text->links->len; i++) {
		const struct text_link *link = &g_array_index(text->links, struct text_link, i);
		const struct text_node *far = g_hash_table_lookup(by_id, link->peer_id);

		if (!far)
			return topology_fail(error, link->line,
					     "no Switch or Ca line defines \"%.64s\"",
					     link->peer_id);
		if (!join(link, far, error))
			return false;
	}
	return true;
}

/* A node may share its GUID with one of its own ports, as many adapters do. */
static bool claim_guid(GHashTable *owners, GHashTable *others, const uint64_t *guid,
		       struct text_node *entry, struct topology_error *error)
{
	const struct text_node *owner = g_hash_table_lookup(owners, guid);
	const struct text_node *other = g_hash_table_lookup(others, guid);

	if (!*guid)
		return true;
	if (owner || (other && other != entry))
		return topology_fail(error, entry->line,
				     "the GUID 0x%016" PRIx64
				     " already belongs to the node on line %u",
				     *guid, (owner ?: other)->line);
	g_hash_table_insert(owners, (void *)guid, entry);
	return true;
}

static bool check_guids(const struct topology_text *text, struct topology_error *error)
{
	g_autoptr(GHashTable) nodes = g_hash_table_new(g_int64_hash, g_int64_equal);
	g_autoptr(GHashTable) ports = g_hash_table_new(g_int64_hash, g_int64_equal);

	for (unsigned int i = 0; i < text->nodes->len; i++) {
		struct text_node *entry = node_at(text, i);

		if (!claim_guid(nodes, ports, &entry->node->guid, entry, error))
			return false;
		for (unsigned int p = 0; p <= entry->node->port_count; p++)
			if (!claim_guid(ports, nodes, &entry->node->ports[p].guid, entry, error))
				return false;
	}
	return true;
}

/* The first word of the description: "node7" of "node7 HCA-1", "sw1" of "MF0;sw1:SB7800/U1". */
static void derive_name(struct topology_node *node)
{
	static const char allowed[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.";
	const char *start = node->description;

	if (g_str_has_prefix(start, "MF0;"))
		start += strlen("MF0;");
	while (*start && !g_ascii_isalnum(*start))
		start++;
	if (!*start)
		start = node->type == NODE_HOST ? "host" : "switch";
	g_strlcpy(node->name, start,
		  MIN(strspn(start, allowed) + 1, TOPOLOGY_NAME_SIZE - SUFFIX_ROOM));
}

/*
 * rdma-ndd describes a node as "HOST DEVICE", and the kernel's names are like mlx5_1 and ibp12s0.
 * Other scripts put "HCA-1" there, which is no device's name.
 */
static void derive_device_name(struct topology_node *node)
{
	static const char allowed[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_";
	const char *word = node->description + strspn(node->description, " ");

	word += strcspn(word, " ");
	word += strspn(word, " ");

	size_t length = strcspn(word, " ");

	if (node->type == NODE_HOST && g_ascii_islower(*word) && strspn(word, allowed) == length &&
	    strcspn(word, G_CSET_DIGITS) < length)
		g_strlcpy(node->device_name, word, MIN(length + 1, sizeof(node->device_name)));
}

/* Whether the resolver has a meaning for the name on any machine: loopback, or an address. */
static bool is_reserved(const char *name)
{
	static const char *const patterns[] = {
		"localhost.*",	   "localhost4.*",   "localhost6.*",	 "*.localhost.",
		"ip6-localhost.*", "ip6-loopback.*", "ip6-localnet.*",	 "ip6-mcastprefix.*",
		"ip6-allnodes.*",  "ip6-allhosts.*", "ip6-allrouters.*",
	};
	g_autofree char *lower = g_ascii_strdown(name, -1);
	g_autofree char *rooted = g_strconcat(lower, g_str_has_suffix(lower, ".") ? "" : ".", NULL);

	for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++)
		if (g_pattern_match_simple(patterns[i], rooted))
			return true;
	return inet_aton(name, &(struct in_addr){ 0 });
}

/* Programs resolve a host's name to its address, which must not hide what the name meant. */
static void avoid_reserved_name(void *data, void *unused)
{
	struct topology_node *node = data;

	if (node->type != NODE_HOST || !is_reserved(node->name))
		return;

	g_autofree char *name = g_strconcat("host-", node->name, NULL);

	g_strlcpy(node->name, g_strdelimit(name, ".", '-'), TOPOLOGY_NAME_SIZE - SUFFIX_ROOM);
}

/* The order owes nothing to that of the file, unless nothing else tells two nodes apart. */
static int compare_nodes(const void *left, const void *right)
{
	const struct topology_node *a = ((const struct text_node *)left)->node;
	const struct topology_node *b = ((const struct text_node *)right)->node;
	/* A node with no GUID takes the place that it will have with the one that it is given. */
	uint64_t a_guid = a->guid ?: HOST_GUIDS;
	uint64_t b_guid = b->guid ?: HOST_GUIDS;

	if (a->type != b->type)
		return a->type == NODE_HOST ? -1 : 1;
	return strverscmp(a->name, b->name) ?: strverscmp(a->description, b->description) ?: (a_guid > b_guid) - (a_guid < b_guid);
}

static int compare_hosts(const void *left, const void *right)
{
	unsigned int a = ((const struct text_node *)left)->node->host_number ?: UINT_MAX;
	unsigned int b = ((const struct text_node *)right)->node->host_number ?: UINT_MAX;

	return (a > b) - (a < b);
}

/*
 * Numbers the hosts of sorted nodes. Those of one name are one host, unless that cannot be. No
 * machine has "HCA-1" twice, so a description that repeats is that of another machine: one that was
 * never given a name, say. A full host also leaves the rest to another.
 */
static bool find_hosts(const struct topology_text *text, struct topology_error *error)
{
	g_autofree unsigned int *ports = g_new0(unsigned int, text->nodes->len + 1);
	const struct topology_node *before = NULL;
	unsigned int first_of_name = 1, last = 0;

	for (unsigned int i = 0; i < text->nodes->len; i++) {
		struct topology_node *node = node_at(text, i)->node;

		if (node->type != NODE_HOST)
			break;
		if (before && !g_str_equal(before->name, node->name))
			first_of_name = last + 1;
		node->host_number = first_of_name;
		if (before && g_str_equal(before->description, node->description))
			node->host_number =
				before->host_number + !g_str_equal(node->name, node->description);
		while (ports[node->host_number] + node->port_count > TOPOLOGY_MAX_HOST_PORTS)
			node->host_number++;
		ports[node->host_number] += node->port_count;
		last = MAX(last, node->host_number);
		if (last > TOPOLOGY_MAX_HOSTS)
			return topology_fail(error, node_at(text, i)->line,
					     "this is host number %u, and a fabric has at most %d",
					     last, TOPOLOGY_MAX_HOSTS);
		before = node;
	}
	return last ||
	       topology_fail(error, 0, "there is no host: expected a line such as Ca 1 \"node1\"");
}

/* The second and later nodes of one name get "-2", "-3" and so on. */
static void make_names_unique(GPtrArray *nodes)
{
	g_autoptr(GHashTable) owners = g_hash_table_new(caseless_hash, caseless_equal);
	g_autoptr(GHashTable) suffixes = g_hash_table_new(NULL, NULL);

	for (unsigned int i = nodes->len; i-- > 0;)
		g_hash_table_replace(owners, ((struct topology_node *)nodes->pdata[i])->name,
				     nodes->pdata[i]);
	for (unsigned int i = 0; i < nodes->len; i++) {
		struct topology_node *node = nodes->pdata[i];
		struct topology_node *owner = g_hash_table_lookup(owners, node->name);
		unsigned int suffix = GPOINTER_TO_UINT(g_hash_table_lookup(suffixes, owner)) ?: 1;
		size_t length = strlen(node->name);

		if (owner == node)
			continue;
		do
			g_snprintf(node->name + length, SUFFIX_ROOM, "-%u", ++suffix);
		while (g_hash_table_contains(owners, node->name));
		g_hash_table_insert(owners, node->name, node);
		g_hash_table_insert(suffixes, owner, GUINT_TO_POINTER(suffix));
	}
}

static bool sort_into_hosts(const struct topology_text *text, struct topology_error *error)
{
	for (unsigned int i = 0; i < text->nodes->len; i++) {
		derive_name(node_at(text, i)->node);
		derive_device_name(node_at(text, i)->node);
	}
	g_array_sort(text->nodes, compare_nodes);
	if (!find_hosts(text, error))
		return false;
	g_array_sort(text->nodes, compare_hosts);
	return true;
}

/* Takes the nodes out of the text. A host's first device bears its name. */
static struct topology *assemble(const struct topology_text *text)
{
	GPtrArray *nodes = g_ptr_array_new();
	g_autoptr(GPtrArray) named = g_ptr_array_new();

	for (unsigned int i = 0; i < text->nodes->len; i++) {
		struct topology_node *node = g_steal_pointer(&node_at(text, i)->node);

		g_ptr_array_add(nodes, node);
		if (node->host_number != named->len)
			g_ptr_array_add(named, node);
	}
	g_ptr_array_foreach(named, avoid_reserved_name, NULL);
	make_names_unique(named);
	return topology_assemble(nodes);
}

struct topology *topology_parse(const char *bytes, size_t length, struct topology_error *error)
{
	struct topology_text text;
	struct topology *topology = NULL;

	if (topology_text_read(&text, bytes, length, error) && join_cables(&text, error) &&
	    check_guids(&text, error) && sort_into_hosts(&text, error))
		topology = assemble(&text);
	topology_text_clear(&text);
	return topology;
}
