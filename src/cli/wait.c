/* `weft wait`. It only looks, so it neither keeps a fabric alive nor disturbs a server. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/faults.h"
#include "cli/host_status.h"
#include "cli/namespaces.h"
#include "cli/places.h"
#include "cli/status.h"
#include "ipc/addresses.h"
#include "proc/tcp_table.h"

#define DEFAULT_TIMEOUT "10s"

enum {
	LONGEST_TIMEOUT_MS = 24 * 3600 * 1000
};

/* HOST[/DEVICE][:PORT] */
struct target {
	char *host;
	char *device;	   /* or NULL */
	unsigned int port; /* or 0 */
};

static const char *timeout;
static volatile sig_atomic_t in_vain;

static const struct command_option options[] = {
	{ "timeout", "TIME", "when to give up, and exit with 1 (default: " DEFAULT_TIMEOUT ")",
	  .value = &timeout },
	{ NULL },
};

static char *explain_no_fabric(void)
{
	const struct place *place = place_selected();

	/* From outside, the `weft run` that starts the fabric may itself be just starting. */
	if (place->enclosing)
		fail("fabric %s has ended", place->name);
	return g_strdup_printf("fabric %s is not running", place->name);
}

static char *explain_host(json_t *host)
{
	if (!host)
		return explain_no_fabric();
	if (g_str_equal(text_in(control_check(host), "state"), "running"))
		return NULL;
	return g_strdup_printf("%s is %s", text_in(host, "name"), text_in(host, "state"));
}

static bool listens_on_rdma_cm(json_t *host, unsigned int port)
{
	g_autofree char *ending = g_strdup_printf(":%u", port);
	json_t *id;
	size_t i;

	json_array_foreach(json_object_get(host, "connections"), i, id)
		if (g_str_equal(text_in(id, "state"), "LISTEN") &&
		    g_str_has_suffix(text_in(id, "local"), ending))
			return true;
	return false;
}

/* On the shared network, a listener that is bound to another host's address is that host's. */
static bool may_be_of(json_t *host, const struct in6_addr *address)
{
	uint32_t own = ntohl(inet_addr(text_in(host, "address")));
	uint32_t bound = ntohl(address->s6_addr32[3]);
	uint32_t subnet = bound / SHARED_SUBNET_SIZE - own / SHARED_SUBNET_SIZE;

	return !IN6_IS_ADDR_V4MAPPED(address) || (bound - own) % SHARED_SUBNET_SIZE == 0 ||
	       subnet >= json_array_size(json_object_get(host, "ports")) ||
	       json_is_true(json_object_get(host, "own_network"));
}

static bool listens_on_tcp(json_t *host, unsigned int port)
{
	g_autofree char *obstacle = json_is_true(json_object_get(host, "own_network"))
					    ? namespaces_enter(text_in(host, "name"))
					    : NULL;

	if (obstacle)
		fail("%s", obstacle);

	g_autoptr(GArray) table = tcp_table_read(getpid());

	for (unsigned int i = 0; i < table->len; i++) {
		const struct tcp_entry *entry = &g_array_index(table, struct tcp_entry, i);

		if (entry->state == TCP_LISTEN && entry->local.port == port &&
		    may_be_of(host, &entry->local.address))
			return true;
	}
	return false;
}

static void check_device(json_t *host, const char *name)
{
	g_autoptr(GString) names = g_string_new(NULL);
	json_t *device;
	size_t i;

	json_array_foreach(json_object_get(host, "devices"), i, device) {
		if (!g_ascii_strcasecmp(text_in(device, "name"), name))
			return;
		g_string_append_printf(names, "%s%s", i ? ", " : "", text_in(device, "name"));
	}
	fail("%s has no device '%s'; it has %s", text_in(host, "name"), name, names->str);
}

/* Each look_ function gives NULL if its condition holds, and else what stands in the way. */

static char *look_listening(const struct target *target)
{
	json_auto_t *host = host_status(target->host);
	char *obstacle = explain_host(host);

	if (obstacle || listens_on_rdma_cm(host, target->port) ||
	    listens_on_tcp(host, target->port))
		return obstacle;
	return g_strdup_printf("nothing listens on port %u of %s, on rdma_cm or on TCP",
			       target->port, text_in(host, "name"));
}

static char *look_active(const struct target *target)
{
	json_auto_t *host = host_status(target->host);

	if (!host)
		return explain_no_fabric();

	const char *name = text_in(control_check(host), "name");
	bool cabled = false;
	json_t *port;
	size_t i;

	if (target->device)
		check_device(host, target->device);
	json_array_foreach(json_object_get(host, "ports"), i, port) {
		/* With no device named, the ports are numbered on through the host's devices. */
		json_int_t number = target->device ? number_in(port, "number") : (json_int_t)i + 1;

		if ((target->port && number != target->port) ||
		    (target->device &&
		     g_ascii_strcasecmp(text_in(port, "device"), target->device)) ||
		    !*text_in(port, "peer"))
			continue;
		cabled = true;

		g_autofree char *label = status_device_label(host, text_in(port, "device"));

		if (!g_str_equal(text_in(port, "state"), "active"))
			return g_strdup_printf("port %lld of %s is in the state %s",
					       number_in(port, "number"), label,
					       text_in(port, "state"));
	}
	if (!cabled)
		fail("%s has no such port with a cable; `weft status` lists them", name);
	return NULL;
}

/* Of those that are over only the newest counts, since an older one may have been waited for. */
static char *look_fired(const struct target *target)
{
	json_auto_t *faults = faults_expected(0);
	json_t *fault;
	size_t i;

	if (!faults)
		return explain_no_fabric();
	json_array_foreach(faults, i, fault) {
		bool to_come = g_strv_contains((const char *[]){ "waiting", "active", NULL },
					       text_in(fault, "state"));

		if (to_come && !number_in(fault, "fired"))
			return g_strdup_printf("'%s' has not fired", text_in(fault, "spec"));
		if (i + 1 == json_array_size(faults) && !fault_has_fired(fault, "the fault"))
			exit(EXIT_FAILURE);
	}
	return json_array_size(faults) ? NULL : g_strdup("no fault has been given");
}

static struct target read_target(char *text)
{
	char *colon = strchr(text, ':');
	struct target target = { text };
	guint64 port = 0;

	if (colon && !g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT16_MAX, &port, NULL))
		fail_usage("'%s': a port is a number from 1 to %d", text, UINT16_MAX);
	if (colon)
		*colon = '\0';
	target.port = port;
	target.device = strchr(text, '/');
	if (target.device)
		*target.device++ = '\0';
	return target;
}

/* `weft explore` sends SIGALRM once it knows that nothing more will happen. */
static void stop_waiting(int signal)
{
	in_vain = true;
}

static int await(char *(*look)(const struct target *target), struct target target)
{
	gint64 patience =
		parse_time("timeout", timeout ?: DEFAULT_TIMEOUT, 0, LONGEST_TIMEOUT_MS) * 1000LL;
	gint64 start = g_get_monotonic_time();

	signal(SIGALRM, stop_waiting);
	for (;;) {
		/* Taken first, so that the last look begins after the time is up. */
		bool late = in_vain || g_get_monotonic_time() - start >= patience;
		g_autofree char *obstacle = look(&target);

		if (!obstacle)
			return 0;
		if (late)
			fail("gave up after %s: %s", timeout ?: DEFAULT_TIMEOUT, obstacle);
		g_usleep(pause_between_looks(start));
	}
}

static int run(int count, char **operands)
{
	const char *condition = count ? operands[0] : "";
	struct target target = count == 2 ? read_target(operands[1]) : (struct target){ 0 };

	if (g_str_equal(condition, "listening") && target.port && !target.device)
		return await(look_listening, target);
	if (g_str_equal(condition, "active") && target.host)
		return await(look_active, target);
	if (g_str_equal(condition, "fired") && count == 1)
		return await(look_fired, target);
	fail_usage("give one condition: `listening HOST:PORT`, `active HOST[:PORT]` or `fired`");
}

COMMAND(wait, .order = 75, .usage = "[--timeout TIME] CONDITION",
	.summary = "wait until a server listens, a port is active or a fault has fired",
	.details = "CONDITION is one of these, where H is a host's name or address:\n"
		   "  listening H:PORT            a server listens there, on rdma_cm or on TCP\n"
		   "  active H[/DEVICE][:PORT]    that port, or each with a cable, is Active\n"
		   "  fired                       every fault that waits or lasts has fired\n"
		   "It makes no connection to the server, and also waits for the fabric to start.",
	.examples = "weft wait listening h1:18515\n"
		    "weft wait --timeout 1min active h3\n"
		    "weft wait fired\n",
	.options = options, .takes_operands = true, .run = run);
