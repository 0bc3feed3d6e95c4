#include "cli/observe.h"

#include <stdio.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/places.h"
#include "cli/source.h"
#include "ipc/message.h"

enum {
	MOST_HINTS = 10
};

static json_int_t id;
static struct observations seen;
static json_t *hints; /* oldest first */

static void print(json_t *entry, const char *lead)
{
	g_autofree char *text = NULL;

	source_resolve(entry);
	text = printable(text_in(entry, "text"));
	fprintf(stderr, "weft: %s%s\n", lead, text);
}

/* Of those from one place, such as the steps of a search for a limit, the last is enough. */
static void keep_hint(json_t *entry)
{
	json_t *other;
	size_t index;

	hints = hints ?: json_array();
	json_array_foreach(hints, index, other)
		if (g_str_equal(text_in(other, "cause"), text_in(entry, "cause")) &&
		    json_equal(json_object_get(other, "sites"), json_object_get(entry, "sites")))
			break;
	if (index < json_array_size(hints) || index == MOST_HINTS)
		json_array_remove(hints, index % MOST_HINTS);
	json_array_append(hints, entry);
}

void observe_tell_hints(void)
{
	json_t *entry;
	size_t index;

	json_array_foreach(hints, index, entry)
		print(entry, "earlier: ");
}

static bool print_next(int socket)
{
	json_auto_t *entry = control_receive(socket);
	bool finding;

	seen.traffic |= json_is_true(json_object_get(entry, "traffic"));
	if (!entry || json_object_get(entry, "end"))
		return false;
	finding = g_str_equal(text_in(entry, "kind"), "check");
	seen.findings += finding;
	if (json_is_true(json_object_get(entry, "quiet")))
		return true;
	if (json_is_true(json_object_get(entry, "hint")))
		keep_hint(entry);
	else
		print(entry, finding ? "check: " : "");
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
