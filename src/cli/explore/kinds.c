#include "cli/explore/kinds.h"

#include "cli/command.h"
#include "cli/control.h"
#include "cli/source.h"

enum {
	/* A rank is the kind, plus so much for each reason to think the step a long shot. */
	LONG_SHOT = KINDS,
};

static const char *const names[KINDS + 1] = {
	[KIND_CALL] = "call",
	[KIND_KILL] = "kill",
	[KIND_CM_LOST] = "cm-lost",
	[KIND_QP_ERROR] = "qp-error",
	[KIND_REQUEST_LOST] = "request-lost",
	[KIND_DEVICE_FATAL] = "device-fatal",
	[KIND_ACK_LOST] = "ack-lost",
	[KIND_CUT] = "cut",
	[KIND_POWER_OFF] = "power-off",
	[KIND_RAIL] = "rail",
	[KIND_CQ_OVERRUN] = "cq-overrun",
	[KIND_CRASH] = "crash",
};

/* These kinds have the names of their faults. */
static const enum kind deaths[] = { KIND_KILL, KIND_POWER_OFF, KIND_CRASH };
static const enum kind breakdowns[] = { KIND_DEVICE_FATAL, KIND_QP_ERROR, KIND_CQ_OVERRUN };

/* One use of a point, while its steps are made. */
struct moment {
	GPtrArray *steps;
	json_t *point;
	const json_t *use;
	const char *name, *host, *peer;
	bool is_first;
	int long_shots;
};

const char *kind_name(enum kind kind)
{
	return names[kind];
}

unsigned int kinds_parse(const char *option, const char *list)
{
	g_auto(GStrv) words = g_strsplit(*list ? list : ",", ",", -1);
	unsigned int kinds = 0;

	for (char **word = words; *word; word++) {
		unsigned int named = g_ascii_strcasecmp(g_strstrip(*word), "all") ? 0 : ~0U;

		for (enum kind kind = 0; kind < KINDS; kind++)
			named |= !g_ascii_strcasecmp(*word, names[kind]) << kind;
		if (!named)
			fail_usage("--%s: there is no kind '%s'; give all, or some of %s", option,
				   *word, g_strjoinv(", ", (char **)names));
		kinds |= named;
	}
	return kinds;
}

G_GNUC_PRINTF(4, 5)
static void add(const struct moment *moment, enum kind kind, const char *host, const char *format,
		...)
{
	struct step *step = g_new(struct step, 1);
	va_list arguments;

	va_start(arguments, format);
	*step = (struct step){ kind, g_strdup_vprintf(format, arguments), host,
			       json_incref(moment->point), kind + moment->long_shots * LONG_SHOT };
	va_end(arguments);
	g_ptr_array_add(moment->steps, step);
}

char *step_place(const struct step *step)
{
	json_auto_t *stack = source_stack(json_object_get(step->point, "stack"));

	return g_strdup(source_users_place(stack));
}

static bool contains_any(const char *name, const char *const *parts)
{
	while (*parts && !strstr(name, *parts))
		parts++;
	return *parts;
}

/* The kernel fails these only when the device has gone, and then with EIO. */
static bool tears_down(const char *call)
{
	return contains_any(call, (const char *[]){ "destroy", "dealloc", "dereg", "free", "close",
						    "detach", "leave", NULL });
}

static bool any_point(const json_t *points, const char *member, const char *value, bool equal)
{
	json_t *point;
	size_t i;

	json_array_foreach(points, i, point)
		if (g_str_equal(text_in(point, member), value) == equal)
			return true;
	return false;
}

static void add_for_call(struct moment *moment, const json_t *points)
{
	const char *call = moment->name, *host = moment->host;
	const char *after = text_in(moment->use, "after");
	json_int_t nth = number_in(moment->use, "nth");

	/* The kernel never fails this one. */
	if (g_str_equal(call, "rdma_destroy_id"))
		return;
	moment->long_shots +=
		tears_down(call) || contains_any(call, (const char *[]){ "query", "poll", NULL });
	add(moment, KIND_CALL, host, "fail %s call=%s nth=%lld%s%s%s", host, call, nth,
	    tears_down(call) ? " errno=EIO" : "", *after ? " after=" : "", after);
	/* Without rdma_cm, these calls are all that shows how far connecting has come. */
	if (moment->is_first && g_str_equal(call, "ibv_modify_qp") &&
	    !any_point(points, "type", "cm", true) && any_point(points, "host", host, false))
		for (size_t i = 0; i < G_N_ELEMENTS(deaths); i++)
			add(moment, deaths[i], host, "%s %s after=%s:%lld", names[deaths[i]], host,
			    call, nth);
}

/* `fate` is what becomes of the message itself: " lost", " unacked", " cut", or "" if it arrives.
 */
static void add_at_message(const struct moment *moment, enum kind kind, const char *host,
			   const char *fault, const char *target, const char *fate)
{
	add(moment, kind, host, "%s %s after=%s:%lld%s by=%s to=%s", fault, target, moment->name,
	    number_in(moment->use, "nth"), fate, moment->host, moment->peer);
}

static bool has_two_hosts(const struct moment *moment)
{
	return !g_str_equal(moment->host, moment->peer);
}

static void add_deaths(const struct moment *moment, const char *host, const char *fate)
{
	for (size_t i = 0; has_two_hosts(moment) && i < G_N_ELEMENTS(deaths); i++)
		add_at_message(moment, deaths[i], host, names[deaths[i]], host, fate);
}

/* `end` is the member of the point that names the host's port. */
static void add_breakdowns(const struct moment *moment, const char *host, const char *end,
			   const char *fate)
{
	/* Earlier in connecting, and later, there may be no QP or CQ to strike. */
	bool has_queues = g_str_equal(text_in(moment->point, "type"), "request") ||
			  g_str_equal(moment->name, "RTU");

	for (size_t i = 0; i < (has_queues ? G_N_ELEMENTS(breakdowns) : 1); i++)
		add_at_message(moment, breakdowns[i], host, names[breakdowns[i]], host, fate);
	add_at_message(moment, KIND_RAIL, host, "link-down", text_in(moment->point, end), fate);
}

/*
 * The worst moment is while the message is on its way: its receiver dies, or its sender's adapter
 * breaks down. At the first use the other two are tried too, just after it has arrived.
 */
static void add_for_ends(struct moment *moment)
{
	add_deaths(moment, moment->peer, " lost");
	add_breakdowns(moment, moment->host, "port", " lost");
	if (!moment->is_first || !has_two_hosts(moment))
		return;
	moment->long_shots++;
	add_deaths(moment, moment->host, "");
	add_breakdowns(moment, moment->peer, "peer_port", "");
}

/* The CM repeats a message that is lost once, and gives up on one that is lost each time. */
static void add_for_cm(struct moment *moment)
{
	g_autofree char *each = g_strdup_printf("%s opcode=%s", moment->host, moment->name);

	add_at_message(moment, KIND_CM_LOST, moment->host, "drop", each, " lost");
	add_at_message(moment, KIND_CM_LOST, moment->host, "drop", moment->host, " lost");
	if (!g_str_equal(moment->name, "DREP"))
		add_for_ends(moment);
}

/* RC repeats a lost packet unseen, so the loss must last. Inside one host no link can be cut. */
static void add_lasting_loss(const struct moment *moment, enum kind kind, const char *packets,
			     const char *fate)
{
	bool parts = has_two_hosts(moment);
	g_autofree char *target = g_strconcat(
		moment->host, parts ? " " : " opcode=", parts ? moment->peer : packets, NULL);

	if (parts || packets)
		add_at_message(moment, kind, moment->host, parts ? "partition" : "drop", target,
			       fate);
}

static void add_for_request(struct moment *moment)
{
	bool is_long = flag_in(moment->use, "long");
	bool reads = g_str_equal(moment->name, "READ");
	const char *request = g_str_equal(moment->name, "ATOMIC") ? NULL : moment->name;

	if (flag_in(moment->point, "reliable")) {
		add_lasting_loss(moment, KIND_REQUEST_LOST, request, " lost");
		add_lasting_loss(moment, KIND_ACK_LOST,
				 reads	   ? "READ_RESPONSE"
				 : request ? "ACK"
					   : "ATOMIC_ACK",
				 " unacked");
		if (is_long)
			add_lasting_loss(moment, KIND_CUT, request, " cut");
	} else {
		/* With no retries, a message that lacks its second packet is cut there. */
		g_autofree char *second =
			g_strdup_printf("%s opcode=%s nth=1", moment->host, moment->name);

		add_at_message(moment, KIND_REQUEST_LOST, moment->host, "drop", moment->host,
			       " lost");
		if (is_long)
			add_at_message(moment, KIND_CUT, moment->host, "drop", second, " cut");
	}
	add_for_ends(moment);
}

/* The last use of a point differs more from the first than the second does. */
void steps_add(GPtrArray *steps, json_t *point, const json_t *points)
{
	const json_t *uses = json_object_get(point, "uses");
	const char *type = text_in(point, "type");
	json_t *use;
	size_t i;

	json_array_foreach(uses, i, use) {
		struct moment moment = {
			.steps = steps,
			.point = point,
			.use = use,
			.name = text_in(point, "name"),
			.host = text_in(point, "host"),
			.peer = text_in(point, "peer"),
			.is_first = !i,
			.long_shots = !i			       ? 0
				      : i + 1 == json_array_size(uses) ? 1
								       : 2,
		};

		if (g_str_equal(type, "call"))
			add_for_call(&moment, points);
		else if (g_str_equal(type, "cm"))
			add_for_cm(&moment);
		else
			add_for_request(&moment);
	}
}
