/* The QPs in `weft status` and `weft top`. */
#include "cli/control.h"
#include "cli/status.h"

/* So that one process with thousands does not bury all else; --json has every one. */
enum {
	MAX_PER_PROCESS = 16
};

/* MIGRATED is left out, since every QP that has no alternate path is in it. */
static char *describe_state(json_t *qp)
{
	const char *migration = text_in(qp, "migration");
	bool notable = *migration && !g_str_equal(migration, "MIGRATED");

	return g_strjoin(",", text_in(qp, "state"), notable ? migration : NULL, NULL);
}

static void add_qp(struct table *table, json_t *host, json_int_t pid, json_t *qp)
{
	g_autofree char *bytes = g_format_size(number_in(qp, "bytes"));
	g_autoptr(GString) peer = g_string_new(text_in(qp, "peer_host"));
	g_autofree char *label = status_device_label(host, text_in(qp, "device"));
	g_autofree char *state = describe_state(qp);

	if (peer->len && strchr(label, '/'))
		g_string_append_printf(peer, "/%s", text_in(qp, "peer_device"));
	if (json_object_get(qp, "peer_qpn"))
		g_string_append_printf(peer, "%s0x%llx", peer->len ? " " : "",
				       number_in(qp, "peer_qpn"));
	table_add(table, "%s\t%lld\t0x%llx\t%s\t%s\t%s\t%lld\t%lld\t%s\t%lld", label, pid,
		  number_in(qp, "qpn"), text_in(qp, "type"), state, peer->len ? peer->str : "-",
		  number_in(qp, "shortcut_messages"), number_in(qp, "engine_messages"), bytes,
		  number_in(qp, "retries"));
}

/* Returns how many it left out. */
static size_t add_process(struct table *table, json_t *host, json_t *process)
{
	json_t *qps = json_object_get(process, "qps");
	size_t shown = MIN(json_array_size(qps), MAX_PER_PROCESS);

	for (size_t i = 0; i < shown; i++)
		add_qp(table, host, number_in(process, "pid"), json_array_get(qps, i));
	return json_array_size(qps) - shown;
}

static void print_qps(json_t *status, GString *out)
{
	struct table *table = table_new(
		"HOST\tPID\tQP\tTYPE\tSTATE\tPEER\tBY SHORTCUT\tBY ENGINE\tSENT\tRETRIES");
	size_t left_out = 0;
	json_t *host;
	json_t *process;
	size_t i;
	size_t j;

	json_array_foreach(json_object_get(status, "hosts"), i, host)
		json_array_foreach(json_object_get(host, "processes"), j, process)
			left_out += add_process(table, host, process);
	table_finish(table, out);
	if (left_out)
		g_string_append_printf(out, "(%zu more QPs are in `weft status --json`)\n",
				       left_out);
}

STATUS_SECTION(qps, 20, print_qps);
