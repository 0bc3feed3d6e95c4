/* The rdma_cm section of `weft status`. */
#include "cli/control.h"
#include "cli/status.h"

static char *describe_failure(json_t *connection)
{
	json_t *time = json_object_get(connection, "seconds_to_failure");
	double seconds = json_number_value(time);

	if (!json_is_number(time))
		return g_strdup("never");
	if (seconds < 1)
		return g_strdup_printf("%.3g ms", seconds * 1000);
	return g_strdup_printf(seconds < 100 ? "%.3g s" : "%.0f s", seconds);
}

static void add_row(struct table *table, const char *host, json_t *item)
{
	g_autofree char *failure = describe_failure(item);

	if (!json_object_get(item, "timeout")) {
		table_add(table, "%s\t%lld\t%s\t%s\t%s\t%s", host, number_in(item, "pid"),
			  text_in(item, "type"), text_in(item, "state"), text_in(item, "local"),
			  text_in(item, "remote"));
		return;
	}
	table_add(table, "%s\t%lld\t%s\t%s\t%s\t%s\t%lld\t%lld\t%lld\t%s", host,
		  number_in(item, "pid"), text_in(item, "type"), text_in(item, "state"),
		  text_in(item, "local"), text_in(item, "remote"), number_in(item, "qpn"),
		  number_in(item, "timeout"), number_in(item, "retry_cnt"), failure);
}

static void print_connections(json_t *status, GString *out)
{
	struct table *table = table_new(
		"HOST\tPID\tTYPE\tCM STATE\tLOCAL\tREMOTE\tQP\tTIMEOUT\tRETRIES\tFAILS AFTER");
	json_t *host;
	json_t *item;
	size_t i;
	size_t j;

	json_array_foreach(json_object_get(status, "hosts"), i, host)
		json_array_foreach(json_object_get(host, "connections"), j, item)
			add_row(table, text_in(host, "name"), item);
	table_finish(table, out);
}

STATUS_SECTION(connections, 30, print_connections);
