#include "cli/host_status.h"

#include "cli/control.h"

enum {
	SHORTEST_PAUSE = 1000,
	LONGEST_PAUSE = 50000,
};

json_t *host_status(const char *host)
{
	g_autofree char *valid = g_utf8_make_valid(host, -1);

	return control_ask(json_pack("{ss ss}", "request", "host", "host", valid));
}

/* So a wait overshoots by a tenth at most, and a long one costs the daemon little. */
gint64 pause_between_looks(gint64 start)
{
	return CLAMP((g_get_monotonic_time() - start) / 10, SHORTEST_PAUSE, LONGEST_PAUSE);
}
