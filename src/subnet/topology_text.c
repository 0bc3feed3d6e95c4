/* The lines of a topology file, as ibnetdiscover prints them and ibsim reads them. */
#include <stdlib.h>
#include <string.h>

#include "subnet/topology_text.h"

enum {
	QUOTED_BYTES = 40, /* of a line that an error repeats */
};

/* What `key=value` lines say of the next node. */
struct preamble {
	uint64_t vendor_id;
	uint64_t device_id;
	uint64_t system_guid;
	uint64_t guid;
	uint64_t port_guid;
};

struct reader {
	struct topology_text *text;
	struct topology_error *error;
	unsigned int line;
	const char *at;
	struct preamble next;
	struct link_rate default_rate;
	struct topology_node *node;
	unsigned int counts[NODE_SWITCH + 1];
	unsigned int end_ports;
};

bool topology_fail(struct topology_error *error, unsigned int line, const char *format, ...)
{
	va_list arguments;
	const char *end;

	va_start(arguments, format);
	g_vsnprintf(error->cause, sizeof(error->cause), format, arguments);
	va_end(arguments);
	/* A quotation may have been cut inside a character. */
	while (!g_utf8_validate(error->cause, -1, &end))
		error->cause[end - error->cause] = '?';
	error->line = line;
	return false;
}

static bool expected(const struct reader *reader, const char *what)
{
	if (!*reader->at)
		return topology_fail(reader->error, reader->line, "%s is missing", what);
	return topology_fail(reader->error, reader->line, "expected %s, found '%.*s'", what,
			     QUOTED_BYTES, reader->at);
}

static void skip_blanks(struct reader *reader)
{
	reader->at += strspn(reader->at, " ");
}

/* Takes the text, in any letter case. A word must not go on. */
static bool take(struct reader *reader, const char *text)
{
	size_t length = strlen(text);

	skip_blanks(reader);
	if (g_ascii_strncasecmp(reader->at, text, length) ||
	    (g_ascii_isalpha(text[length - 1]) && g_ascii_isalpha(reader->at[length])))
		return false;
	reader->at += length;
	return true;
}

/* In base 10, a number may also be written in hexadecimal after 0x. */
static bool take_number(struct reader *reader, unsigned int base, uint64_t *value)
{
	const char *start = reader->at;

	if (take(reader, "0") && g_ascii_tolower(*reader->at) == 'x' &&
	    g_ascii_isxdigit(reader->at[1])) {
		start = reader->at + 1;
		base = 16;
	}
	start += strspn(start, " ");

	size_t length = strspn(start, base == 16 ? "0123456789abcdefABCDEF" : "0123456789");
	g_autofree char *digits = g_strndup(start, length);
	guint64 number;

	reader->at = start;
	if (!g_ascii_string_to_unsigned(digits, base, 0, UINT64_MAX, &number, NULL))
		return false;
	reader->at += length;
	*value = number;
	return true;
}

static bool take_id(struct reader *reader, char **id)
{
	const char *end = take(reader, "\"") ? strchr(reader->at, '"') : NULL;

	if (!end || end == reader->at)
		return expected(reader, "a node's name in double quotes");
	*id = g_strndup(reader->at, end - reader->at);
	reader->at = end + 1;
	return true;
}

/* An optional "(GUID)". */
static bool take_guid(struct reader *reader, uint64_t *guid)
{
	if (take(reader, "(") && !(take_number(reader, 16, guid) && take(reader, ")")))
		return expected(reader, "a GUID in hexadecimal and ')'");
	return true;
}

/* "[3]", then perhaps a chassis's own number for it, then perhaps its GUID. */
static bool take_port(struct reader *reader, unsigned int *port, uint64_t *guid)
{
	uint64_t number;

	if (!take(reader, "[") || !take_number(reader, 10, &number) || !take(reader, "]"))
		return expected(reader, "a port number in brackets");
	*port = MIN(number, UINT_MAX);
	if (take(reader, "[ext") && !(take_number(reader, 10, &number) && take(reader, "]")))
		return expected(reader, "an external port number and ']'");
	return take_guid(reader, guid);
}

static bool at_comment(struct reader *reader)
{
	return take(reader, "#") || !*reader->at;
}

/* ibsim's options are masks as in PortInfo, of which a link runs at the best. */
static bool apply_mask(struct reader *reader, char key, struct link_rate *rate)
{
	uint64_t mask;

	if (!take_number(reader, 10, &mask) ||
	    mask > (key == 'w'	 ? 31
		    : key == 'e' ? 15
				 : 7) ||
	    (key == 'w' && !mask))
		return topology_fail(
			reader->error, reader->line,
			"a width is a mask from 1 to 31, a speed from 0 to 7, and an extended speed from 0 to 15");
	if (key == 'w')
		rate->lanes = mask & 8 ? 12 : mask & 4 ? 8 : mask & 2 ? 4 : mask & 16 ? 2 : 1;
	else if (mask)
		rate->speed = g_bit_nth_msf(mask, -1) + (key == 'e' ? SPEED_FDR : SPEED_SDR);
	else if (key == 's' || rate->speed > SPEED_QDR)
		rate->speed = SPEED_QDR;
	return true;
}

static bool take_options(struct reader *reader, struct text_link *link)
{
	bool extended = false;

	while (!at_comment(reader)) {
		struct link_rate rate = link->rate;
		char key = g_ascii_tolower(*reader->at);

		if (!take(reader, "w=") && !take(reader, "s=") && !take(reader, "e="))
			return expected(reader, "w=, s=, e= or a comment");
		if (!apply_mask(reader, key, &rate))
			return false;
		if (key != 's' || !extended)
			link->rate = rate;
		extended |= key == 'e' && rate.speed > SPEED_QDR;
		link->has_rate = true;
	}
	return true;
}

/* "4xEDR" among the last words of a comment. FDR10 carries what QDR signals. */
static void find_rate(const char *comment, struct text_link *link)
{
	const char *quote = strrchr(comment, '"');
	g_auto(GStrv) words = g_strsplit(quote ? quote + 1 : comment, " ", -1);

	for (char **word = words; *word; word++) {
		char *rest;
		unsigned long lanes = strtoul(*word, &rest, 10);

		if (g_ascii_tolower(*rest) != 'x' ||
		    (lanes != 1 && lanes != 2 && lanes != 4 && lanes != 8 && lanes != 12))
			continue;
		rest = g_ascii_strcasecmp(rest + 1, "FDR10") ? rest + 1 : "QDR";
		for (enum link_speed speed = 0; speed < SPEED_COUNT; speed++) {
			if (!g_ascii_strcasecmp(rest, link_speed_name(speed))) {
				link->rate = (struct link_rate){ lanes, speed };
				link->has_rate = true;
			}
		}
	}
}

static uint16_t take_lid(struct reader *reader)
{
	uint64_t lid;

	return take(reader, "lid") && take_number(reader, 10, &lid) && lid <= LID_UNICAST_LAST ? lid
											       : 0;
}

static bool read_port(struct reader *reader)
{
	struct topology_node *node = reader->node;
	GArray *links = reader->text->links;
	uint64_t guid = 0;

	if (!node)
		return topology_fail(reader->error, reader->line,
				     "a port comes before any Switch or Ca line");
	g_array_append_vals(
		links,
		&(struct text_link){ node, .rate = reader->default_rate, .line = reader->line }, 1);

	struct text_link *link = &g_array_index(links, struct text_link, links->len - 1);

	if (!take_port(reader, &link->port, &guid) || !take_id(reader, &link->peer_id) ||
	    !take_port(reader, &link->peer_port, &link->peer_guid) || !take_options(reader, link))
		return false;
	if (link->port < 1 || link->port > node->port_count)
		return topology_fail(reader->error, reader->line,
				     "there is no port %u: this node has ports 1 to %u", link->port,
				     node->port_count);
	if (node->type == NODE_HOST) {
		node->ports[link->port].guid = guid;
		node->ports[link->port].lid = take_lid(reader);
	}
	if (!link->has_rate)
		find_rate(reader->at, link);
	return true;
}

static void set_description(struct topology_node *node, const char *start, size_t length)
{
	const char *end;

	g_utf8_validate(start, MIN(length, sizeof(node->description) - 1), &end);
	memcpy(node->description, start, end - start);
	node->description[end - start] = '\0';
}

/* `"description" base port 0 lid 3 lmc 0`. The description may itself hold quotes. */
static void read_node_comment(struct reader *reader, struct topology_node *node)
{
	const char *end = take(reader, "\"") ? strrchr(reader->at, '"') : NULL;

	if (end) {
		set_description(node, reader->at, end - reader->at);
		reader->at = end + 1;
	}
	if (node->type == NODE_SWITCH && (reader->at = strcasestr(reader->at, "lid ")))
		node->ports[0].lid = take_lid(reader);
}

/* ibnetdiscover calls a node "H-" or "S-" and its GUID. */
static uint64_t guid_in_id(const char *id)
{
	guint64 guid = 0;

	if (strlen(id) == 18 && id[1] == '-')
		g_ascii_string_to_unsigned(id + 2, 16, 0, UINT64_MAX, &guid, NULL);
	return guid;
}

static bool read_node(struct reader *reader, enum node_type type)
{
	const char *kind = type == NODE_HOST ? "device" : "switch";
	unsigned int max_ports = type == NODE_HOST ? TOPOLOGY_MAX_DEVICE_PORTS : TOPOLOGY_MAX_PORTS;
	unsigned int max_count = type == NODE_HOST ? TOPOLOGY_MAX_DEVICES : TOPOLOGY_MAX_SWITCHES;
	struct text_node entry = { .line = reader->line };
	uint64_t ports;

	if (!take_number(reader, 10, &ports))
		return expected(reader, "the number of ports");
	if (ports < 1 || ports > max_ports)
		return topology_fail(reader->error, reader->line, "a %s has from 1 to %u ports",
				     kind, max_ports);
	if (++reader->counts[type] > max_count)
		return topology_fail(reader->error, reader->line,
				     "this is %s number %u, and a fabric has at most %u", kind,
				     max_count + 1, max_count);
	reader->end_ports += type == NODE_HOST ? ports : 0;
	if (reader->end_ports > TOPOLOGY_MAX_END_PORTS)
		return topology_fail(reader->error, reader->line,
				     "the hosts of a fabric have at most %d ports in all",
				     TOPOLOGY_MAX_END_PORTS);
	if (!take_id(reader, &entry.id))
		return false;

	struct topology_node *node = reader->node = entry.node = topology_node_new(type, ports);

	g_array_append_val(reader->text->nodes, entry);
	node->vendor_id = reader->next.vendor_id & 0xffffff ?: node->vendor_id;
	node->device_id = reader->next.device_id ?: node->device_id;
	node->system_guid = reader->next.system_guid;
	node->guid = reader->next.guid ?: guid_in_id(entry.id);
	if (type == NODE_SWITCH)
		node->ports[0].guid = reader->next.port_guid;
	reader->next = (struct preamble){ 0 };
	set_description(node, entry.id, strlen(entry.id));
	if (!at_comment(reader))
		return expected(reader, "a comment or the end of the line");
	read_node_comment(reader, node);
	return true;
}

static bool read_value(struct reader *reader, uint64_t *value)
{
	if (!take(reader, "=") || !take_number(reader, 10, value))
		return expected(reader, "'=' and a number");
	return take_guid(reader, &reader->next.port_guid) &&
	       (at_comment(reader) || expected(reader, "a comment or the end of the line"));
}

static bool read_default(struct reader *reader, char key)
{
	if (!take(reader, "="))
		return expected(reader, "'='");
	return apply_mask(reader, key, &reader->default_rate);
}

/* ibnetdiscover prints headings with --grouping, and its warnings often end up in the file. */
static bool read_other(struct reader *reader)
{
	const char *line = reader->at;

	if (take(reader, "include") || take(reader, "module") || take(reader, "do"))
		return topology_fail(reader->error, reader->line,
				     "ibsim's include, module and do statements are not supported");
	if (take(reader, "Chassis") || take(reader, "Non-Chassis") || take(reader, "Hostname:") ||
	    take(reader, "ibwarn:") || take(reader, "pdebug") || strstr(line, "libibnetdisc/") ||
	    g_str_has_prefix(line, "src/"))
		return true;
	return expected(reader, "Switch, Ca, a port in brackets, or a setting such as caguid=");
}

static bool has_node_header(struct reader reader)
{
	return (take(&reader, "Switch") || take(&reader, "Ca") || take(&reader, "Hca")) &&
	       take_number(&reader, 10, &(uint64_t){ 0 });
}

/* Before the first node, any line that has not the shape of a statement is a title or a prompt. */
static bool is_title(const struct reader *reader)
{
	const char *rest = reader->at + strspn(reader->at, G_CSET_a_2_z G_CSET_A_2_Z);

	if (reader->node || *rest == '[')
		return false;
	rest += strspn(rest, " ");
	if (*rest == '=')
		return rest == reader->at;
	rest += strspn(rest, G_CSET_DIGITS " ");
	return *rest != '"' && !has_node_header(*reader);
}

static bool read_line(struct reader *reader)
{
	struct preamble *next = &reader->next;

	if (at_comment(reader) || is_title(reader))
		return true;
	if (*reader->at == '[')
		return read_port(reader);
	if (take(reader, "Switch"))
		return read_node(reader, NODE_SWITCH);
	/* Within its subnet a router is an end node like any other. */
	if (take(reader, "Ca") || take(reader, "Hca") || take(reader, "Rt"))
		return read_node(reader, NODE_HOST);
	if (take(reader, "switchguid") || take(reader, "caguid") || take(reader, "rtguid") ||
	    take(reader, "switchguids") || take(reader, "hcaguids"))
		return read_value(reader, &next->guid);
	if (take(reader, "sysimgguid"))
		return read_value(reader, &next->system_guid);
	if (take(reader, "vendid"))
		return read_value(reader, &next->vendor_id);
	if (take(reader, "devid"))
		return read_value(reader, &next->device_id);
	if (take(reader, "width"))
		return read_default(reader, 'w');
	if (take(reader, "speed"))
		return read_default(reader, 's');
	if (take(reader, "extspeed"))
		return read_default(reader, 'e');
	return read_other(reader);
}

/* Drops the colours of a terminal's log. Blanks and other control characters become spaces. */
static char *clean_line(const char *bytes, size_t length)
{
	char *line = g_utf8_make_valid(bytes, length);
	char *out = line;

	for (const char *in = line, *next; *in; in = next) {
		gunichar character = g_utf8_get_char(in);

		next = g_utf8_next_char(in);
		if (g_str_has_prefix(in, "\033[")) {
			next += 1 + strspn(next + 1, G_CSET_DIGITS ";");
			next += g_ascii_isalpha(*next);
			continue;
		}
		if (g_unichar_iscntrl(character) || g_unichar_isspace(character) ||
		    character == 0xfeff)
			*out++ = ' ';
		else
			out += g_unichar_to_utf8(character, out);
	}
	*out = '\0';
	return line;
}

bool topology_text_read(struct topology_text *text, const char *bytes, size_t length,
			struct topology_error *error)
{
	struct reader reader = { text, error, .default_rate = LINK_RATE_DEFAULT };

	text->nodes = g_array_new(false, false, sizeof(struct text_node));
	text->links = g_array_new(false, false, sizeof(struct text_link));
	if (length > TOPOLOGY_MAX_TEXT)
		return topology_fail(error, 0, "the file is larger than %d MiB",
				     TOPOLOGY_MAX_TEXT >> 20);
	if (memchr(bytes, 0, length))
		return topology_fail(
			error, 0, "the file is not plain text; if it is UTF-16, save it as UTF-8");
	for (size_t start = 0, end; start < length; start = end + 1) {
		for (end = start; end < length && bytes[end] != '\n' && bytes[end] != '\r';)
			end++;

		g_autofree char *line = clean_line(bytes + start, end - start);

		reader.line++;
		reader.at = line;
		if (!read_line(&reader))
			return false;
		if (end + 1 < length && bytes[end] == '\r' && bytes[end + 1] == '\n')
			end++;
	}
	return true;
}

void topology_text_clear(struct topology_text *text)
{
	for (unsigned int i = 0; i < text->nodes->len; i++) {
		g_free(g_array_index(text->nodes, struct text_node, i).node);
		g_free(g_array_index(text->nodes, struct text_node, i).id);
	}
	for (unsigned int i = 0; i < text->links->len; i++)
		g_free(g_array_index(text->links, struct text_link, i).peer_id);
	g_array_unref(text->nodes);
	g_array_unref(text->links);
}
