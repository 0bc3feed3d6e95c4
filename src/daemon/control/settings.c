/*
 * FABRIC OPTIONS as the command line sends them: "hosts", "adapters" and "rails" are numbers,
 * "topology" and "profile-text" a file's text in base64, "no-shortcut", "fast-timeouts" and
 * "routed" true, and the rest strings, each already checked for its form.
 */
#include <inttypes.h>

#include "daemon/control/private.h"

enum {
	DEFAULT_HOSTS = 4
};

static const char *text_of(json_t *given, const char *name)
{
	return json_string_value(json_object_get(given, name));
}

static bool is(json_t *given, const char *name, const char *value)
{
	return !g_strcmp0(text_of(given, name), value);
}

bool settings_profile(json_t *given, struct profile *profile, GString *error)
{
	const char *encoded = text_of(given, "profile-text");
	struct profile_error fault;
	size_t length;

	if (!encoded) {
		if (profile_by_name(text_of(given, "profile") ?: profile_default()->name, profile))
			return true;
		g_string_assign(error, "there is no profile of that name");
		return false;
	}

	g_autofree char *text = (char *)g_base64_decode(encoded, &length);

	if (profile_parse(text, length, profile, &fault))
		return true;
	g_string_printf(error, "profile, line %u: %s", fault.line, fault.cause);
	return false;
}

static json_int_t number_of(json_t *given, const char *name, json_int_t otherwise)
{
	json_t *value = json_object_get(given, name);

	return value ? json_integer_value(value) : otherwise;
}

static struct topology *generate_topology(json_t *given, GString *error)
{
	json_int_t hosts = number_of(given, "hosts", text_of(given, "wire") ? 1 : DEFAULT_HOSTS);
	json_int_t adapters = number_of(given, "adapters", 1);
	json_int_t rails = number_of(given, "rails", 1);

	if (hosts < 1 || hosts > TOPOLOGY_MAX_HOSTS)
		g_string_printf(error, "a fabric has 1 to %d hosts", TOPOLOGY_MAX_HOSTS);
	else if (adapters < 1 || rails < 1 || adapters > TOPOLOGY_MAX_HOST_PORTS / rails)
		g_string_printf(error, "a host has 1 to %d adapters", TOPOLOGY_MAX_HOST_PORTS);
	else if (hosts * adapters * rails > TOPOLOGY_MAX_DEVICES)
		g_string_printf(error,
				"that makes %lld adapters, and a fabric has at most %d; ask for "
				"fewer hosts, or fewer adapters in each",
				hosts * adapters * rails, TOPOLOGY_MAX_DEVICES);
	else
		return topology_generate(hosts, rails, adapters);
	return NULL;
}

static struct topology *read_topology(json_t *given, GString *error)
{
	const char *encoded = text_of(given, "topology");
	struct topology_error fault;
	size_t length;

	if (!encoded)
		return generate_topology(given, error);

	g_autofree char *text = (char *)g_base64_decode(encoded, &length);
	struct topology *topology = topology_parse(text, length, &fault);

	if (!topology)
		g_string_printf(error, "topology, line %u: %s", fault.line, fault.cause);
	return topology;
}

/* Management tools see the same ids as verbs do, and the device's name in a default description. */
struct topology *settings_topology(json_t *given, const struct profile *profile, GString *error)
{
	struct topology *topology = read_topology(given, error);

	for (unsigned int i = 0; topology && i < topology->device_count; i++) {
		struct topology_node *node = topology->nodes[i];
		g_autofree char *device = profile_device_name(profile, node->position);

		if (!json_object_get(given, "topology"))
			g_snprintf(node->description, sizeof(node->description), "%s %s",
				   node->host_name, device);
		if (profile->identity.vendor_id) {
			node->vendor_id = profile->identity.vendor_id;
			node->device_id = profile->identity.part_id;
		}
	}
	return topology;
}

struct fabric_options settings_options(json_t *given)
{
	const char *seed = text_of(given, "seed");
	bool routed = json_is_true(json_object_get(given, "routed"));
	bool roce = text_of(given, "link") ? is(given, "link", "roce")
					   : text_of(given, "wire") || routed;

	return (struct fabric_options){
		.link = roce ? SUBNET_ROCE : SUBNET_INFINIBAND,
		.adapters = number_of(given, "adapters", 1),
		.rails = number_of(given, "rails", 1),
		.embedded_sm = !is(given, "sm", "none"),
		.weak_ordering = is(given, "ordering", "weak"),
		.no_shortcut = json_is_true(json_object_get(given, "no-shortcut")),
		.fast_timeouts = json_is_true(json_object_get(given, "fast-timeouts")),
		.own_network = is(given, "net", "own"),
		.routed = routed,
		.seed = seed ? g_ascii_strtoull(seed, NULL, 10) : g_random_int(),
		.capture = g_intern_string(text_of(given, "capture")),
		.wire = g_intern_string(text_of(given, "wire")),
	};
}

json_t *settings_to_json(const struct fabric *fabric)
{
	const struct fabric_options *options = &fabric->options;
	g_autofree char *seed = g_strdup_printf("%" PRIu64, options->seed);

	return json_pack("{ss si si si ss ss ss ss ss sb sb sb ss? ss?}", "profile",
			 fabric->profile.name, "hosts", fabric->host_count, "adapters",
			 options->adapters, "rails", options->rails, "net",
			 options->own_network ? "own" : "shared", "link",
			 options->link == SUBNET_ROCE ? "roce" : "ib", "sm",
			 options->embedded_sm ? "embedded" : "none", "ordering",
			 options->weak_ordering ? "weak" : "kept", "seed", seed, "no-shortcut",
			 options->no_shortcut, "fast-timeouts", options->fast_timeouts, "routed",
			 options->routed, "capture", options->capture, "wire", options->wire);
}

static bool topology_agrees(const struct fabric *fabric, json_t *given, GString *error)
{
	struct topology *topology = settings_topology(given, &fabric->profile, error);

	if (!topology)
		return false;

	g_autoptr(GString) asked = g_string_new(NULL);
	g_autoptr(GString) running = g_string_new(NULL);

	topology_print(topology, asked);
	topology_print(subnet_topology(fabric->subnet), running);
	topology_free(topology);
	if (g_string_equal(asked, running))
		return true;
	g_string_assign(error, "with another topology");
	return false;
}

static bool profile_file_agrees(const struct fabric *fabric, json_t *given, GString *error)
{
	struct profile asked;

	if (!settings_profile(given, &asked, error))
		return false;
	if (profile_equal(&asked, &fabric->profile))
		return true;
	g_string_assign(error, "with another --profile");
	return false;
}

static void describe(GString *out, const char *name, json_t *value)
{
	if (json_is_string(value))
		g_string_printf(out, "with --%s %s", name, json_string_value(value));
	else if (json_is_integer(value))
		g_string_printf(out, "with --%s %lld", name, json_integer_value(value));
	else
		g_string_printf(out, "without --%s", name);
}

bool settings_agree(const struct fabric *fabric, json_t *given, GString *error)
{
	json_auto_t *running = settings_to_json(fabric);
	const char *name;
	json_t *value;

	json_object_foreach(running, name, value) {
		json_t *asked = json_object_get(given, name);

		if (asked && !json_equal(asked, value)) {
			describe(error, name, value);
			return false;
		}
	}
	if (json_object_get(given, "profile-text") && !profile_file_agrees(fabric, given, error))
		return false;
	return !json_object_get(given, "topology") || topology_agrees(fabric, given, error);
}
