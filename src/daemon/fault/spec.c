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
	LEAST_RATE = 1000,
};

enum operands {
	OPERANDS_TARGET,
	OPERANDS_SIDES,
	OPERANDS_NONE,
};

enum {
	AIM_RAIL = AIM_DEVICE | AIM_PORT,
	AIM_LINK = AIM_RAIL | AIM_SWITCH_PORT | AIM_CABLED,
};

#define KEYS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static const char *const trigger_keys[] = { "after", "by", "to", NULL };
/* In the order of enum fate, from FATE_LOST. */
static const char *const fates[] = { "lost", "cut", "unacked", NULL };

static const struct form {
	const char *name;
	const char *usage;
	unsigned int aims;	 /* of enum aim */
	const char *const *keys; /* besides `trigger_keys` */
	enum operands operands;
} forms[FAULT_KINDS] = {
	[FAULT_CRASH] = { "crash", " HOST" },
	[FAULT_RESUME] = { "resume", " HOST" },
	[FAULT_REBOOT] = { "reboot", " HOST" },
	[FAULT_POWER_OFF] = { "power-off", " HOST|SWITCH", AIM_SWITCH },
	[FAULT_POWER_ON] = { "power-on", " HOST|SWITCH", AIM_SWITCH },
	[FAULT_LINK_DOWN] = { "link-down", " TARGET|SWITCH:PORT", AIM_LINK },
	[FAULT_LINK_UP] = { "link-up", " TARGET|SWITCH:PORT", AIM_LINK },
	[FAULT_PARTITION] = { "partition", " TARGET,TARGET... TARGET,TARGET... [oneway]", AIM_RAIL,
			      .operands = OPERANDS_SIDES },
	[FAULT_CLEAR] = { "clear", " [SPEC]", .operands = OPERANDS_NONE },
	[FAULT_LOSSY] = { "lossy",
			  " TARGET [drop=1%] [delay=5ms] [jitter=1ms] [duplicate=1%] [reorder=1%] [corrupt=1%] [rate=1Gb/s]",
			  AIM_RAIL,
			  KEYS("drop", "corrupt", "duplicate", "reorder", "delay", "jitter",
			       "rate") },
	[FAULT_DROP] = { "drop", " TARGET opcode=NAME [nth=N]", AIM_RAIL, KEYS("opcode", "nth") },
	[FAULT_QP_ERROR] = { "qp-error", " TARGET [qp=N]", AIM_RAIL, KEYS("qp") },
	[FAULT_CQ_OVERRUN] = { "cq-overrun", " HOST[/DEVICE] [cq=N]", AIM_DEVICE, KEYS("cq") },
	[FAULT_DEVICE_FATAL] = { "device-fatal", " HOST[/DEVICE]", AIM_DEVICE },
	[FAULT_DEVICE_REMOVE] = { "device-remove", " HOST[/DEVICE]", AIM_DEVICE },
	[FAULT_KILL] = { "kill", " HOST [program=NAME]", .keys = KEYS("program") },
	[FAULT_GID_MOVE] = { "gid-move", " TARGET", AIM_RAIL },
	[FAULT_ADDRESS_CHANGE] = { "address-change", " TARGET", AIM_RAIL },
	[FAULT_LID_CHANGE] = { "lid-change", " TARGET", AIM_RAIL },
	[FAULT_MTU] = { "mtu", " TARGET|SWITCH:PORT size=1024", AIM_LINK, KEYS("size") },
	[FAULT_FAIL] = { "fail", " HOST[/DEVICE] call=ibv_reg_mr [nth=N] [errno=ENOMEM]",
			 AIM_DEVICE, KEYS("call", "nth", "errno") },
	[FAULT_MEMLOCK] = { "memlock", " HOST [limit=8MiB]", .keys = KEYS("limit") },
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

static bool read_target(struct parser *parser, const char *word)
{
	g_autofree char *mended = NULL;

	return target_parse(parser->fabric, &parser->spec->target, word, parser->form->aims,
			    parser->error, &mended) ||
	       (mended && suggest(parser, "%s", mended));
}

static bool put_on_side(struct parser *parser, const struct target *target, enum side side)
{
	g_autoptr(GPtrArray) ports = target_ports(target);
	g_autofree char *name = target_name(target);

	for (unsigned int i = 0; i < ports->len; i++) {
		uint8_t *place = side_of(parser->spec, port_of(ports->pdata[i]));

		if (*place & ~side)
			return refuse(parser, "%s is on both sides", name);
		*place = side;
	}
	return true;
}

static bool read_side(struct parser *parser, const char *word, enum side side)
{
	g_auto(GStrv) names = g_strsplit(word, ",", -1);

	for (char **name = names; *name; name++) {
		struct target target;
		char *mended;

		if (!**name)
			return refuse(parser, "'%s' has a comma with no host beside it", word);
		if (target_parse(parser->fabric, &target, *name, parser->form->aims, parser->error,
				 &mended)) {
			if (!put_on_side(parser, &target, side))
				return false;
			continue;
		}
		if (!mended)
			return false;
		g_free(*name);
		*name = mended;

		g_autofree char *list = g_strjoinv(",", names);

		return suggest(parser, "%s", list);
	}
	return true;
}

static bool at_operand(const struct parser *parser)
{
	return parser->words[parser->at] && !strchr(parser->words[parser->at], '=');
}

static size_t size_of_sides(const struct fabric *fabric)
{
	return (size_t)fabric->host_count * fabric->most_ports;
}

static bool read_sides(struct parser *parser)
{
	parser->spec->sides = g_malloc0(size_of_sides(parser->fabric));
	for (enum side side = SIDE_FIRST; side <= SIDE_SECOND; side++, parser->at++) {
		if (!at_operand(parser))
			return refuse(parser, "two lists of hosts are needed");
		if (!read_side(parser, parser->words[parser->at], side))
			return false;
	}
	parser->spec->oneway =
		at_operand(parser) && !g_ascii_strcasecmp(parser->words[parser->at], "oneway");
	parser->at += parser->spec->oneway;
	return true;
}

/* After `clear`, a fault's operands may be left out. */
static bool read_operands(struct parser *parser)
{
	if (parser->form->operands == OPERANDS_NONE ||
	    (parser->spec->kind == FAULT_CLEAR && !at_operand(parser)))
		return true;
	if (parser->form->operands == OPERANDS_SIDES)
		return read_sides(parser);
	if (!at_operand(parser))
		return refuse(parser, "the host is missing");
	if (!read_target(parser, parser->words[parser->at]))
		return false;
	parser->at++;
	return true;
}

/* Such a number gets no suggestion: a comma may stand for a point, or between thousands. */
static bool has_comma(const char *value)
{
	return strchr(value, ',');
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
	if (has_comma(value))
		return false;
	if (!*unit && number < 1)
		number *= 100;
	return suggest(parser, "%s=%g%%", key, isnan(number) ? 1 : MIN(number, 100));
}

static const char *const time_units[] = { "s", "ms", "us", "min", NULL };
static const char *const trigger_units[] = { "s",   "ms",  "us",  "min", "msgs",
					     "KiB", "MiB", "GiB", "B",	 NULL };
static const char *const size_units[] = { "MiB", "KiB", "GiB", "B", NULL };

/* The bytes in one of `size_units`, or 0. */
static double size_of_unit(const char *unit)
{
	static const double scales[] = { 1 << 20, 1 << 10, 1 << 30, 1 };

	for (size_t i = 0; size_units[i]; i++)
		if (!g_ascii_strcasecmp(unit, size_units[i]))
			return scales[i];
	return 0;
}

static bool read_time(struct parser *parser, const char *key, const char *value, uint64_t *time)
{
	static const uint64_t scales[] = { SECOND, MILLISECOND, MICROSECOND, 60 * SECOND };
	bool trigger = time == &parser->spec->trigger.count;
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
			trigger ? "2s, or a count such as 1000msgs, 64KiB or ibv_reg_mr:3" : "5ms",
			value);
	if (isnan(number))
		return suggest(parser, "%s=%s", key, trigger ? "2s" : "5ms");
	if (!*unit)
		unit = trigger ? "s" : "ms";
	unit = unit_meant(trigger ? trigger_units : time_units, unit);
	return unit && suggest(parser, "%s=%.15g%s", key, number, unit);
}

/* Letter case counts, since a GB is not a Gb. */
static bool read_rate(struct parser *parser, const char *value)
{
	static const char *const units[] = { "Gb/s", "Mb/s", "kb/s", "GB/s", "MB/s", "kB/s", NULL };
	static const double scales[] = { 1e9, 1e6, 1e3, 8e9, 8e6, 8e3 };
	const char *unit;
	double number = split_number(value, &unit);

	for (size_t i = 0; units[i]; i++)
		if (g_str_equal(unit, units[i]))
			parser->spec->rate = number * scales[i];
	if (parser->spec->rate >= LEAST_RATE)
		return true;
	g_string_printf(parser->error, "rate takes 1kb/s or more, such as 100Mb/s, not '%s'",
			value);
	if (has_comma(value))
		return false;
	return suggest(parser, "rate=%.15g%s", number >= 1 ? number : 1, nearest_name(units, unit));
}

static bool read_limit(struct parser *parser, const char *value)
{
	const char *unit;
	double number = split_number(value, &unit);
	double bytes = number * size_of_unit(unit);

	if ((size_of_unit(unit) || (!number && !*unit)) && bytes < 1e18) {
		parser->spec->has_limit = true;
		parser->spec->limit = bytes;
		return true;
	}
	g_string_printf(parser->error, "limit takes a size such as 64KiB or 8MiB, not '%s'", value);
	unit = unit_meant(size_units, *unit ? unit : "KiB");
	return unit && suggest(parser, "limit=%.15g%s", number < 1e8 ? number : 8, unit);
}

static bool read_mtu(struct parser *parser, const char *value)
{
	static const char *const sizes[] = { "256", "512", "1024", "2048", "4096" };
	enum ibv_mtu below = IBV_MTU_256;

	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
		if (g_str_equal(value, sizes[mtu - IBV_MTU_256]))
			parser->spec->mtu = mtu;
		if (g_ascii_strtoull(value, NULL, 10) >= 128U << mtu)
			below = mtu;
	}
	if (parser->spec->mtu)
		return true;
	g_string_printf(parser->error, "size takes 256, 512, 1024, 2048 or 4096, not '%s'", value);
	return suggest(parser, "size=%s", sizes[below - IBV_MTU_256]);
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
	if (strpbrk(value, ",."))
		return false;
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
	guint64 number;

	if (g_ascii_string_to_unsigned(value, 10, 0, INT_MAX, &number, NULL)) {
		g_string_printf(parser->error, "errno takes a name such as ENOMEM, not '%s'",
				value);
		name = number ? strerrorname_np((int)number) : NULL;
		return name && suggest(parser, "errno=%s", name);
	}
	if (!read_name(parser, "errno", value, names, &name))
		return false;
	for (parser->spec->error = 1; g_strcmp0(strerrorname_np(parser->spec->error), name);)
		parser->spec->error++;
	return true;
}

/* Such as ibv_reg_mr:3 or REQ:2. */
static bool read_nth_of_name(struct parser *parser, const char *value)
{
	struct trigger *trigger = &parser->spec->trigger;
	const char *colon = strchrnul(value, ':');
	g_autofree char *typed = g_strndup(value, colon - value);
	g_autofree const char **names = trigger_names();
	guint64 count = 1;
	bool counted =
		!*colon || g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT32_MAX, &count, NULL);

	trigger->name = find_name(names, typed);
	if (!trigger->name || !counted) {
		if (trigger->name)
			g_string_printf(parser->error, "after counts from 1 to %u, not '%s'",
					UINT32_MAX, colon + 1);
		else
			g_string_printf(parser->error, "there is no call or message '%s'", typed);
		return suggest(parser, "after=%s%s", nearest_name(names, typed),
			       counted ? colon : ":1");
	}
	trigger->count = count;
	if (find_name(verb_names(), typed))
		trigger->kind = TRIGGER_CALLS;
	else
		trigger->kind =
			find_name(request_names(), typed) ? TRIGGER_REQUESTS : TRIGGER_CM_MESSAGES;
	return true;
}

static bool read_trigger(struct parser *parser, const char *value)
{
	struct trigger *trigger = &parser->spec->trigger;
	const char *unit;
	double number = split_number(value, &unit);
	bool messages = !g_ascii_strcasecmp(unit, "msgs") || !g_ascii_strcasecmp(unit, "msg");
	double count = messages ? number : number * size_of_unit(unit);

	if (g_ascii_isalpha(*value))
		return read_nth_of_name(parser, value);
	if (!messages && !size_of_unit(unit)) {
		trigger->kind = TRIGGER_TIME;
		return read_time(parser, "after", value, &trigger->count);
	}
	if (count >= 0 && count < 1e18 && (!messages || !strchr(value, '.'))) {
		trigger->kind = messages ? TRIGGER_REQUESTS : TRIGGER_BYTES;
		trigger->count = ceil(count);
		return true;
	}
	g_string_printf(parser->error, "'%s' is no %s", value,
			messages ? "whole number of messages" : "size that can be counted");
	return !strchr(value, '.') && suggest(parser, messages ? "after=1000msgs" : "after=64KiB");
}

/* For by= and to=. */
static bool read_end(struct parser *parser, const char *key, const char *value, struct target *end)
{
	g_autofree char *mended = NULL;

	return target_parse(parser->fabric, end, value, AIM_RAIL, parser->error, &mended) ||
	       (mended && suggest(parser, "%s=%s", key, mended));
}

static bool read_fate(struct parser *parser, const char *word)
{
	struct trigger *trigger = &parser->spec->trigger;

	for (size_t i = 0; fates[i]; i++) {
		if (g_ascii_strcasecmp(word, fates[i]))
			continue;
		if (trigger->fate)
			return refuse(parser, "give only one of lost, cut and unacked");
		trigger->fate = FATE_LOST + i;
		return true;
	}
	if (trigger->kind == TRIGGER_REQUESTS || trigger->kind == TRIGGER_CM_MESSAGES)
		return refuse(parser, "'%s' is not KEY=VALUE, nor lost, cut or unacked", word);
	return refuse(parser, "'%s' is not KEY=VALUE", word);
}

static bool read_program(struct parser *parser, const char *value)
{
	g_strlcpy(parser->spec->program, value, sizeof(parser->spec->program));
	return (*value && !strchr(value, '/')) ||
	       refuse(parser, "program takes a name with no directory, not '%s'", value);
}

static bool read_value(struct parser *parser, const char *key, const char *value)
{
	struct fault_spec *spec = parser->spec;

	for (enum chance chance = 0; chance < CHANCES; chance++)
		if (g_str_equal(key, forms[FAULT_LOSSY].keys[chance]))
			return read_chance(parser, key, value, &spec->chances[chance]);
	if (g_str_equal(key, "after"))
		return read_trigger(parser, value);
	if (g_str_equal(key, "by") || g_str_equal(key, "to"))
		return read_end(parser, key, value,
				*key == 'b' ? &spec->trigger.by : &spec->trigger.to);
	if (g_str_equal(key, "program"))
		return read_program(parser, value);
	if (g_str_equal(key, "delay"))
		return read_time(parser, key, value, &spec->delay);
	if (g_str_equal(key, "jitter"))
		return read_time(parser, key, value, &spec->jitter);
	if (g_str_equal(key, "rate"))
		return read_rate(parser, value);
	if (g_str_equal(key, "limit"))
		return read_limit(parser, value);
	if (g_str_equal(key, "size"))
		return read_mtu(parser, value);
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
	const char *keys[MOST_WORDS] = { NULL };
	const char *seen[MOST_WORDS] = { NULL };
	size_t count = 0;

	for (const char *const *key = trigger_keys; *key; key++)
		keys[count++] = *key;
	for (const char *const *key = parser->form->keys; key && *key; key++)
		keys[count++] = *key;
	for (count = 0; parser->words[parser->at]; parser->at++) {
		const char *word = parser->words[parser->at];
		const char *equals = strchr(word, '=');

		if (!equals) {
			if (!read_fate(parser, word))
				return false;
			continue;
		}

		g_autofree char *typed = g_strndup(word, equals - word);
		const char *key = find_name(keys, typed);

		if (!key) {
			g_string_printf(parser->error, "%s takes no '%s'", parser->form->name,
					typed);
			return suggest(parser, "%s%s", nearest_name(keys, typed), equals);
		}
		if (find_name(seen, key))
			return refuse(parser, "%s is given twice", key);
		seen[count++] = key;
		if (!read_value(parser, key, equals + 1))
			return false;
	}
	return true;
}

/* A KEY=VALUE that is no part of the trigger. */
static bool is_setting(const char *word)
{
	g_autofree char *key = g_strndup(word, strcspn(word, "="));

	return strchr(word, '=') && !find_name(trigger_keys, key);
}

/* A count of 0 has passed already, and is as no trigger. */
static bool finish_trigger(const struct parser *parser)
{
	struct trigger *trigger = &parser->spec->trigger;
	const char *mistake = NULL;

	if (!trigger->count)
		trigger->kind = TRIGGER_NONE;
	if (trigger->fate == FATE_LOST && trigger->kind != TRIGGER_REQUESTS &&
	    trigger->kind != TRIGGER_CM_MESSAGES)
		mistake =
			"lost needs an after= that counts messages, such as after=10msgs or after=REQ:2";
	else if (trigger->fate > FATE_LOST && trigger->kind != TRIGGER_REQUESTS)
		mistake =
			"cut and unacked need an after= that counts requests, such as after=10msgs or after=WRITE:2";
	else if (trigger->by.host && trigger->kind <= TRIGGER_TIME)
		mistake = "by= needs an after= that counts calls, messages or bytes";
	else if (trigger->to.host && trigger->kind <= TRIGGER_CALLS)
		mistake = "to= needs an after= that counts messages or bytes";
	else if (trigger->by.port && trigger->kind == TRIGGER_CALLS)
		mistake = "calls are counted by host or by device, not by port";
	if (mistake)
		g_string_assign(parser->error, mistake);
	return !mistake;
}

static bool is_complete(const struct parser *parser)
{
	const struct fault_spec *spec = parser->spec;
	bool trigger_drops = spec->trigger.fate == FATE_LOST || spec->trigger.fate == FATE_UNACKED;
	bool lossy = false;

	for (char **word = parser->words + 2; spec->kind == FAULT_LOSSY && *word; word++)
		lossy |= is_setting(*word);
	if (spec->kind == FAULT_LOSSY && !lossy)
		return refuse(parser, "say what is to happen to the packets");
	if (spec->kind == FAULT_DROP && !spec->opcode && (spec->nth || !trigger_drops))
		return refuse(parser, "opcode= is missing");
	if (spec->kind == FAULT_FAIL && !spec->call)
		return refuse(parser, "call= is missing");
	if (spec->kind == FAULT_MTU && !spec->mtu)
		return refuse(parser, "size= is missing");
	if (spec->kind == FAULT_LID_CHANGE && fabric_is_roce(parser->fabric))
		return refuse(parser, "RoCE has no LIDs, but `gid-move` changes its addresses");
	if (spec->kind == FAULT_GID_MOVE && !fabric_is_roce(parser->fabric))
		return refuse(parser,
			      "GIDs move only under --link roce; `lid-change` is for this link");
	return true;
}

static bool read_kind(struct parser *parser, enum fault_kind *result)
{
	const char *names[FAULT_KINDS + 1] = { NULL };
	const char *word = parser->words[parser->at];

	for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
		names[kind] = forms[kind].name;
		if (word && !g_ascii_strcasecmp(word, names[kind])) {
			*result = kind;
			parser->at++;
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

static bool read_kinds(struct parser *parser)
{
	struct fault_spec *spec = parser->spec;

	if (!read_kind(parser, &spec->kind))
		return false;
	return spec->kind != FAULT_CLEAR || !at_operand(parser) ||
	       read_kind(parser, &spec->cleared);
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

	*spec = (struct fault_spec){ .cleared = FAULT_KINDS, .error = ENOMEM };
	g_string_truncate(error, 0);
	if (read_kinds(&parser) && read_operands(&parser) && read_settings(&parser) &&
	    finish_trigger(&parser) && is_complete(&parser)) {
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

/* The trigger of a `clear` is its own. */
static bool has_settings_of(const struct fault_spec *other, const struct fault_spec *spec)
{
	g_auto(GStrv) wanted = g_strsplit(spec->text, " ", -1);
	g_auto(GStrv) words = g_strsplit(other->text, " ", -1);

	for (char **word = wanted; *word; word++)
		if (is_setting(*word) && !find_name((const char *const *)words, *word))
			return false;
	return true;
}

/* The two sides of a partition that cuts both ways may be given in either order. */
static bool has_sides_of(const struct fault_spec *other, const struct fault_spec *spec, size_t size)
{
	bool same = true, swapped = !other->oneway;

	for (size_t i = 0; i < size; i++) {
		uint8_t side = spec->sides[i];

		same &= other->sides[i] == side;
		swapped &= other->sides[i] == (side ? side ^ (SIDE_FIRST | SIDE_SECOND) : 0);
	}
	return (same || swapped) && (other->oneway || !spec->oneway);
}

bool fault_spec_clears(const struct fabric *fabric, const struct fault_spec *spec,
		       const struct fault_spec *other)
{
	bool any_target = !spec->target.host && !spec->target.node;

	return other->kind == spec->cleared &&
	       (any_target || target_equal(&spec->target, &other->target)) &&
	       (!spec->sides || has_sides_of(other, spec, size_of_sides(fabric))) &&
	       has_settings_of(other, spec);
}
