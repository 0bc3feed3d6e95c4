#include "daemon/fault/spec.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "daemon/core/loop.h"
#include "daemon/fault/words.h"

#define LONGEST_DELAY (60 * SECOND)
#define LONGEST_WAIT (SECOND * 24 * 3600)

enum {
	MOST_WORDS = 16,
	LARGEST_QPN = 0xffffff,
};

enum operands {
	OPERANDS_HOST,
	OPERANDS_LINK,
	OPERANDS_SIDES,
	OPERANDS_NONE,
};

#define KEYS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static const struct form {
	const char *name;
	const char *usage;
	enum operands operands;
	const char *const *keys; /* besides "after" */
} forms[FAULT_KINDS] = {
	[FAULT_CRASH] = { "crash", " HOST" },
	[FAULT_RESUME] = { "resume", " HOST" },
	[FAULT_REBOOT] = { "reboot", " HOST" },
	[FAULT_POWER_OFF] = { "power-off", " HOST" },
	[FAULT_POWER_ON] = { "power-on", " HOST" },
	[FAULT_LINK_DOWN] = { "link-down", " HOST|SWITCH:PORT", OPERANDS_LINK },
	[FAULT_LINK_UP] = { "link-up", " HOST|SWITCH:PORT", OPERANDS_LINK },
	[FAULT_PARTITION] = { "partition", " HOST,HOST... HOST,HOST...", OPERANDS_SIDES },
	[FAULT_CLEAR] = { "clear", "", OPERANDS_NONE },
	[FAULT_LOSSY] = { "lossy",
			  " HOST [drop=1%] [delay=5ms] [jitter=1ms] [duplicate=1%] [reorder=1%] [corrupt=1%]",
			  .keys = KEYS("drop", "corrupt", "duplicate", "reorder", "delay",
				       "jitter") },
	[FAULT_DROP] = { "drop", " HOST opcode=NAME [nth=N]", .keys = KEYS("opcode", "nth") },
	[FAULT_QP_ERROR] = { "qp-error", " HOST [qp=N]", .keys = KEYS("qp") },
	[FAULT_CQ_OVERRUN] = { "cq-overrun", " HOST [cq=N]", .keys = KEYS("cq") },
	[FAULT_DEVICE_FATAL] = { "device-fatal", " HOST" },
	[FAULT_DEVICE_REMOVE] = { "device-remove", " HOST" },
	[FAULT_FAIL] = { "fail", " HOST call=ibv_reg_mr [nth=N] [errno=ENOMEM]",
			 .keys = KEYS("call", "nth", "errno") },
};

struct parser {
	const struct fabric *fabric;
	struct fault_spec *spec;
	const struct form *form;
	char **words;
	unsigned int at; /* the word being read */
	GString *error;
};

/* Adds the form of the fault to what `error` says. Returns false. */
G_GNUC_PRINTF(2, 3)
static bool refuse(const struct parser *parser, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_string_append_vprintf(parser->error, format, arguments);
	va_end(arguments);
	g_string_append_printf(parser->error, "; the form is `%s%s`", parser->form->name,
			       parser->form->usage);
	return false;
}

/* Adds the whole fault, with the present word mended, to what `error` says. Returns false. */
G_GNUC_PRINTF(2, 3)
static bool suggest(const struct parser *parser, const char *format, ...)
{
	va_list arguments;

	g_string_append(parser->error, "; did you mean `");
	for (unsigned int i = 0; parser->words[i]; i++) {
		if (i)
			g_string_append_c(parser->error, ' ');
		if (i != parser->at) {
			g_string_append(parser->error, parser->words[i]);
			continue;
		}
		va_start(arguments, format);
		g_string_append_vprintf(parser->error, format, arguments);
		va_end(arguments);
	}
	g_string_append(parser->error, "`?");
	return false;
}

static const char *nearest_node(const struct parser *parser, const char *word, bool switches_too)
{
	const struct topology *topology = subnet_topology(parser->fabric->subnet);
	unsigned int count = switches_too ? topology->node_count : topology->device_count;
	g_autofree const char **names = g_new0(const char *, count + 1);

	/* Backwards, since a number that is too high is nearest to the last. */
	for (unsigned int i = 0; i < count; i++)
		names[count - 1 - i] = i < topology->device_count ? topology->nodes[i]->host_name
								  : topology->nodes[i]->name;
	return nearest_name(names, word);
}

static void say_no_host(const struct parser *parser, const char *name)
{
	g_string_printf(parser->error, "there is no host '%s' (the hosts are %s to %s)", name,
			parser->fabric->hosts[0].name,
			parser->fabric->hosts[parser->fabric->host_count - 1].name);
}

static bool read_host(struct parser *parser, const char *word)
{
	parser->spec->host = host_find(parser->fabric, word);
	if (parser->spec->host)
		return true;
	say_no_host(parser, word);
	return suggest(parser, "%s", nearest_node(parser, word, false));
}

static bool suggest_port(const struct parser *parser, const struct topology_node *node,
			 uint64_t wanted)
{
	unsigned int best = 0;

	wanted = MIN(wanted, node->port_count);
	for (unsigned int p = 1; p <= node->port_count; p++)
		if (node->ports[p].peer &&
		    (!best || abs((int)(p - wanted)) < abs((int)(best - wanted))))
			best = p;
	return best && suggest(parser, "%s:%u", node->name, best);
}

static bool read_link(struct parser *parser, const char *word)
{
	const char *colon = word + strcspn(word, ":");
	g_autofree char *name = g_strndup(word, colon - word);
	const struct topology_node *node =
		topology_find(subnet_topology(parser->fabric->subnet), name);
	guint64 number = 0;

	if (!node) {
		g_string_printf(parser->error, "there is no host or switch '%s'", name);
		return suggest(parser, "%s%s", nearest_node(parser, name, *colon), colon);
	}
	parser->spec->host = host_find(parser->fabric, name);
	if (!*colon && parser->spec->host)
		return true;
	if (!*colon) {
		g_string_printf(parser->error, "%s is a switch, so name one of its ports",
				node->name);
	} else if (!g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT64_MAX, &number, NULL) ||
		   number > node->port_count) {
		g_string_printf(parser->error, "%s has no port '%s'", node->name, colon + 1);
	} else if (!node->ports[number].peer) {
		g_string_printf(parser->error, "%s has no cable", word);
	} else {
		parser->spec->port =
			&subnet_node(parser->fabric->subnet, node->index)->ports[number];
		return true;
	}
	return suggest_port(parser, node, number);
}

static bool read_side(struct parser *parser, const char *word, uint8_t side)
{
	g_auto(GStrv) names = g_strsplit(word, ",", -1);

	for (char **name = names; *name; name++) {
		const struct host *host = host_find(parser->fabric, *name);

		if (!**name)
			return refuse(parser, "'%s' has a comma with no host beside it", word);
		if (!host) {
			say_no_host(parser, *name);

			const char *nearest = nearest_node(parser, *name, false);

			g_free(*name);
			*name = g_strdup(nearest);

			g_autofree char *mended = g_strjoinv(",", names);

			return suggest(parser, "%s", mended);
		}
		if (parser->spec->sides[host->number - 1] & ~side)
			return refuse(parser, "%s is on both sides", host->name);
		parser->spec->sides[host->number - 1] = side;
	}
	return true;
}

static bool read_operands(struct parser *parser)
{
	enum operands operands = parser->form->operands;
	unsigned int count = operands == OPERANDS_NONE ? 0 : operands == OPERANDS_SIDES ? 2 : 1;

	if (operands == OPERANDS_SIDES)
		parser->spec->sides = g_new0(uint8_t, parser->fabric->host_count);
	for (parser->at = 1; parser->at <= count; parser->at++) {
		const char *word = parser->words[parser->at];

		if (!word || strchr(word, '='))
			return refuse(parser, count == 2 ? "two lists of hosts are needed"
							 : "the host is missing");
		if (!(operands == OPERANDS_HOST	  ? read_host(parser, word)
		      : operands == OPERANDS_LINK ? read_link(parser, word)
						  : read_side(parser, word, parser->at)))
			return false;
	}
	return true;
}

/* A plain decimal number, and what follows it. NAN if there is none. */
static double split_number(const char *value, const char **unit)
{
	g_autofree char *digits = g_strndup(value, strspn(value, G_CSET_DIGITS "."));
	char *end;
	double number = g_ascii_strtod(digits, &end);

	*unit = value + strlen(digits);
	return end == digits || *end ? NAN : number;
}

static bool read_chance(struct parser *parser, const char *key, const char *value, double *chance)
{
	const char *unit;
	double number = split_number(value, &unit);

	*chance = number / 100;
	if (number <= 100 && g_str_equal(unit, "%"))
		return true;
	g_string_printf(parser->error, "%s takes a share from 0%% to 100%%, not '%s'", key, value);
	if (!*unit && number < 1)
		number *= 100;
	return suggest(parser, "%s=%g%%", key, isnan(number) ? 1 : MIN(number, 100));
}

static const char *const time_units[] = { "s", "ms", "us", "min", NULL };
static const char *const trigger_units[] = { "s", "ms", "us", "min", "msgs", NULL };

static bool read_time(struct parser *parser, const char *key, const char *value, uint64_t *time)
{
	static const uint64_t scales[] = { SECOND, MILLISECOND, MICROSECOND, 60 * SECOND };
	bool trigger = time == &parser->spec->after_time;
	uint64_t limit = trigger ? LONGEST_WAIT : LONGEST_DELAY;
	const char *unit;
	double number = split_number(value, &unit);

	for (size_t i = 0; time_units[i] && !isnan(number); i++) {
		if (g_ascii_strcasecmp(unit, time_units[i]))
			continue;
		if (number * scales[i] <= limit) {
			*time = number * scales[i];
			return true;
		}
		g_string_printf(parser->error, "%s is too long", value);
		return suggest(parser, "%s=%" G_GUINT64_FORMAT "s", key, limit / SECOND);
	}
	g_string_printf(parser->error, "%s takes a time such as %s, not '%s'", key,
			trigger ? "2s or a count such as 1000msgs" : "5ms", value);
	if (isnan(number))
		return suggest(parser, "%s=%s", key, trigger ? "2s" : "5ms");
	if (!*unit)
		unit = trigger ? "s" : "ms";
	return suggest(parser, "%s=%.15g%s", key, number,
		       nearest_name(trigger ? trigger_units : time_units, unit));
}

static bool read_trigger(struct parser *parser, const char *value)
{
	const char *unit;
	double number = split_number(value, &unit);

	if (g_ascii_strcasecmp(unit, "msgs") && g_ascii_strcasecmp(unit, "msg"))
		return read_time(parser, "after", value, &parser->spec->after_time);
	if (number >= 0 && number < 1e18 && number == floor(number)) {
		parser->spec->after_messages = number;
		return true;
	}
	g_string_printf(parser->error, "'%s' is no whole number of messages", value);
	return suggest(parser, "after=%.0fmsgs", number < 1e18 ? ceil(number) : 1000);
}

/* QP numbers are printed in hexadecimal as often as not. */
static bool read_count(struct parser *parser, const char *key, const char *value, uint64_t limit,
		       uint64_t *count)
{
	bool hexadecimal = !g_ascii_strncasecmp(value, "0x", 2);
	guint64 number;

	if (g_ascii_string_to_unsigned(hexadecimal ? value + 2 : value, hexadecimal ? 16 : 10, 1,
				       limit, &number, NULL)) {
		*count = number;
		return true;
	}
	g_string_printf(parser->error,
			"%s takes a number from 1 to %" G_GUINT64_FORMAT ", not '%s'", key, limit,
			value);
	number = g_ascii_isdigit(*value) ? g_ascii_strtoull(value, NULL, 10) : 1;
	return suggest(parser, "%s=%" G_GUINT64_FORMAT, key, CLAMP(number, 1, limit));
}

static bool read_name(struct parser *parser, const char *key, const char *value,
		      const char *const *names, const char **name)
{
	*name = find_name(names, value);
	if (*name)
		return true;
	g_string_printf(parser->error, "there is no %s '%s'", key, value);
	return suggest(parser, "%s=%s", key, nearest_name(names, value));
}

/* The specification's RC_RDMA_WRITE_ONLY is WRITE_ONLY here, and CM_REQ is REQ. */
static bool read_opcode(struct parser *parser, const char *value)
{
	static const char *const prefixes[] = { "RC_", "CM_", "RDMA_" };
	g_autofree const char **names = packet_names();

	for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
		if (!g_ascii_strncasecmp(value, prefixes[i], strlen(prefixes[i])))
			value += strlen(prefixes[i]);
	return read_name(parser, "opcode", value, names, &parser->spec->opcode);
}

static bool read_errno(struct parser *parser, const char *value)
{
	g_autofree const char **names = errno_names();
	const char *name;

	if (!read_name(parser, "errno", value, names, &name))
		return false;
	for (parser->spec->error = 1; g_strcmp0(strerrorname_np(parser->spec->error), name);)
		parser->spec->error++;
	return true;
}

static bool read_value(struct parser *parser, const char *key, const char *value)
{
	struct fault_spec *spec = parser->spec;

	for (enum chance chance = 0; chance < CHANCES; chance++)
		if (g_str_equal(key, forms[FAULT_LOSSY].keys[chance]))
			return read_chance(parser, key, value, &spec->chances[chance]);
	if (g_str_equal(key, "after"))
		return read_trigger(parser, value);
	if (g_str_equal(key, "delay"))
		return read_time(parser, key, value, &spec->delay);
	if (g_str_equal(key, "jitter"))
		return read_time(parser, key, value, &spec->jitter);
	if (g_str_equal(key, "opcode"))
		return read_opcode(parser, value);
	if (g_str_equal(key, "call"))
		return read_name(parser, key, value, verb_names(), &spec->call);
	if (g_str_equal(key, "errno"))
		return read_errno(parser, value);
	if (g_str_equal(key, "nth"))
		return read_count(parser, key, value, UINT32_MAX, &spec->nth);
	return read_count(parser, key, value, g_str_equal(key, "qp") ? LARGEST_QPN : UINT32_MAX,
			  &spec->object);
}

static bool read_settings(struct parser *parser)
{
	const char *keys[MOST_WORDS] = { "after" };
	const char *seen[MOST_WORDS] = { NULL };

	for (size_t i = 0; parser->form->keys && parser->form->keys[i]; i++)
		keys[i + 1] = parser->form->keys[i];
	for (size_t count = 0; parser->words[parser->at]; parser->at++, count++) {
		const char *word = parser->words[parser->at];
		const char *equals = strchr(word, '=');

		if (!equals)
			return refuse(parser, "'%s' is not KEY=VALUE", word);

		g_autofree char *typed = g_strndup(word, equals - word);
		const char *key = find_name(keys, typed);

		if (!key) {
			g_string_printf(parser->error, "%s takes no '%s'", parser->form->name,
					typed);
			return suggest(parser, "%s%s", nearest_name(keys, typed), equals);
		}
		if (find_name(seen, key))
			return refuse(parser, "%s is given twice", key);
		seen[count] = key;
		if (!read_value(parser, key, equals + 1))
			return false;
	}
	return true;
}

static bool is_complete(const struct parser *parser)
{
	const struct fault_spec *spec = parser->spec;
	bool lossy = false;

	for (char **word = parser->words + 2; spec->kind == FAULT_LOSSY && *word; word++)
		lossy |= g_ascii_strncasecmp(*word, "after=", strlen("after=")) != 0;
	if (spec->kind == FAULT_LOSSY && !lossy)
		return refuse(parser, "say what is to happen to the packets");
	if (spec->kind == FAULT_DROP && !spec->opcode)
		return refuse(parser, "opcode= is missing");
	if (spec->kind == FAULT_FAIL && !spec->call)
		return refuse(parser, "call= is missing");
	return true;
}

static bool read_kind(struct parser *parser)
{
	const char *names[FAULT_KINDS + 1] = { NULL };
	const char *word = parser->words[0];

	for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
		names[kind] = forms[kind].name;
		if (word && !g_ascii_strcasecmp(word, names[kind])) {
			parser->spec->kind = kind;
			parser->form = &forms[kind];
			return true;
		}
	}
	if (!word) {
		g_string_assign(parser->error, "name a fault, such as `crash h1`");
		return false;
	}
	g_string_printf(parser->error, "there is no fault '%s'", word);
	return suggest(parser, "%s", nearest_name(names, word));
}

bool fault_spec_parse(const struct fabric *fabric, struct fault_spec *spec, const char *text,
		      GString *error)
{
	g_auto(GStrv) pieces = g_strsplit_set(text, " \t\r\n", -1);
	g_autoptr(GPtrArray) words = g_ptr_array_new();

	for (char **piece = pieces; *piece; piece++)
		if (**piece)
			g_ptr_array_add(words, *piece);
	g_ptr_array_add(words, NULL);

	struct parser parser = { fabric, spec, .words = (char **)words->pdata, .error = error };

	*spec = (struct fault_spec){ .error = ENOMEM };
	g_string_truncate(error, 0);
	if (read_kind(&parser) && read_operands(&parser) && read_settings(&parser) &&
	    is_complete(&parser)) {
		spec->text = g_strjoinv(" ", parser.words);
		return true;
	}
	fault_spec_clear(spec);
	return false;
}

void fault_spec_clear(struct fault_spec *spec)
{
	g_clear_pointer(&spec->spared, g_free);
	g_clear_pointer(&spec->text, g_free);
	g_clear_pointer(&spec->sides, g_free);
}
