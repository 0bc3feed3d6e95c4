#include "cli/observe.h"

#include <stdio.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/places.h"
#include "cli/source.h"
#include "ipc/message.h"

static json_int_t id;
static struct observations seen;

static bool print_next(int socket)
{
	json_auto_t *entry = control_receive(socket);
	g_autofree char *text = NULL;
	bool finding;

	seen.traffic |= json_is_true(json_object_get(entry, "traffic"));
	if (!entry || json_object_get(entry, "end"))
		return false;
	finding = g_str_equal(text_in(entry, "kind"), "check");
	seen.findings += finding;
	if (json_is_true(json_object_get(entry, "quiet")))
		return true;
	source_resolve(entry);
	text = printable(text_in(entry, "text"));
	fprintf(stderr, "weft: %s%s\n", finding ? "check: " : "", text);
	return true;
}

static struct program_watch watch = { -1, print_next };

json_int_t observe_id(void)
{
	return id;
}

const char *observe_ids(void)
{
	return id || place_selected()->enclosing ? g_getenv(ENV_OBSERVERS) : NULL;
}

const struct program_watch *observe_begin(struct observe_options options)
{
	const char *outer = observe_ids();
	g_autofree char *ids = NULL;
	json_auto_t *answer = NULL;

	if (!outer)
		g_unsetenv(ENV_OBSERVERS);
	if (!options.explain && !options.check && !options.traffic && !options.faults)
		return NULL;
	watch.fd = control_connect();
	answer = control_call(watch.fd, json_pack("{ss sb sb sb}", "request", "observe", "explain",
						  options.explain, "check", options.check, "faults",
						  options.faults));
	id = number_in(answer, "id");
	ids = g_strdup_printf("%lld %s", id, outer ? outer : "");
	g_setenv(ENV_OBSERVERS, g_strchomp(ids), true);
	return &watch;
}

struct observations observe_end(void)
{
	int socket = watch.fd < 0 ? -1 : control_try(place_selected()->directory);

	if (socket < 0)
		return seen;
	if (control_send(socket, json_pack("{ss sI}", "request", "observed", "id", id)))
		while (print_next(watch.fd))
			;
	close(socket);
	close(watch.fd);
	return seen;
}
