#include "cli/fabric_options.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/name.h"
#include "cli/control.h"
#include "profile/profile.h"
#include "subnet/topology.h"

enum {
	MAX_FABRIC_NAME = 63
};

static struct {
	const char *fabric, *hosts, *topology, *link, *net, *sm, *ordering, *seed, *capture, *wire,
		*profile, *adapters, *rails;
	bool private, no_shortcut, fast_timeouts, routed;
} given;

const struct command_option fabric_name_option[] = {
	{ "fabric", "NAME", "use this fabric (default: that of an outer run, or `default`)",
	  .value = &given.fabric },
	{ NULL },
};

const struct command_option fabric_options[] = {
	{ "private", NULL, "make a fresh fabric with a name of its own", .flag = &given.private },
	{ "hosts", "N", "have hosts h1 to hN (default 4)", .value = &given.hosts },
	{ "adapters", "N", "give each host N adapters, all on the same switches",
	  .value = &given.adapters },
	{ "rails", "N", "give each host N adapters, each on a separate network",
	  .value = &given.rails },
	{ "topology", "FILE", "cable the fabric as in this output of ibnetdiscover",
	  .value = &given.topology },
	{ "link", "ib|roce", "the link layer (default ib)", .value = &given.link },
	{ "routed", NULL, "use RoCE, with routers between the racks", .flag = &given.routed },
	{ "net", "shared|own", "with own, each host has its own interfaces and TCP ports",
	  .value = &given.net },
	{ "profile", "NAME|FILE",
	  "the adapters: weft, connectx, strict, or output of ibv_devinfo -v",
	  .value = &given.profile },
	{ "sm", "embedded|none", "with none, ports wait in Init for a subnet manager",
	  .value = &given.sm },
	{ "ordering", "kept|weak", "with weak, reorder all that the rules allow",
	  .value = &given.ordering },
	{ "seed", "N", "repeat the random choices of an earlier run", .value = &given.seed },
	{ "fast-timeouts", NULL, "do not wait out retries that cannot succeed",
	  .flag = &given.fast_timeouts },
	{ "capture", "FILE", "write every packet to a pcap file", .value = &given.capture },
	{ "no-shortcut", NULL, "send every request as packets, which is slower",
	  .flag = &given.no_shortcut },
	{ "wire", "ADDRESS", "speak RoCEv2 to other machines from this address",
	  .value = &given.wire },
	{ NULL },
};

const char *option_fabric(void)
{
	const char *name = given.fabric;

	if (name && !name_is_plain(name, MAX_FABRIC_NAME))
		fail_usage("--fabric '%s': a name " NAME_RULE, name, MAX_FABRIC_NAME);
	if (name && given.private)
		fail_usage("give either --fabric or --private");
	return name;
}

bool option_capture(void)
{
	return given.capture;
}

bool option_private(void)
{
	return given.private;
}

static const struct command_option *option_named(const char *name)
{
	const struct command_option *option = fabric_options;

	while (!g_str_equal(option->name, name))
		option++;
	return option;
}

const char **option_value(const char *name)
{
	return option_named(name)->value;
}

bool *option_flag(const char *name)
{
	return option_named(name)->flag;
}

static json_t *choice(const char *name, const char *value, const char *first, const char *second)
{
	if (!value)
		return NULL;
	if (g_ascii_strcasecmp(value, first) && g_ascii_strcasecmp(value, second))
		fail_usage("--%s '%s': give %s or %s", name, value, first, second);
	return json_string(g_ascii_strcasecmp(value, first) ? second : first);
}

static json_t *text(const char *name, const char *value)
{
	if (!*value || !g_utf8_validate(value, -1, NULL))
		fail_usage("--%s '%s': the value is empty or not UTF-8", name, value);
	return json_string(value);
}

static json_t *absolute_path(const char *name, const char *path)
{
	g_autofree char *here = g_get_current_dir();
	g_autofree char *absolute = g_build_filename(here, path, NULL);

	return text(name, !*path || g_path_is_absolute(path) ? path : absolute);
}

/* The caller frees the bytes. `what` is for the error. */
static char *read_file(const char *path, const char *what, size_t most, size_t *length)
{
	char *bytes = g_malloc(most + 1);
	FILE *file = fopen(path, "re");

	*length = file ? fread(bytes, 1, most + 1, file) : 0;
	if (!file || ferror(file))
		fail("%s: %s", path, g_strerror(errno));
	fclose(file);
	if (*length > most)
		fail("%s: a %s file may have at most %zu MiB", path, what, most >> 20);
	return bytes;
}

static void fail_in_file(const char *path, unsigned int line, const char *cause)
{
	if (line)
		fail("%s:%u: %s", path, line, cause);
	fail("%s: %s", path, cause);
}

static json_t *encode(const char *bytes, size_t length)
{
	g_autofree char *encoded = g_base64_encode((const unsigned char *)bytes, length);

	return json_string(encoded);
}

static json_t *topology_text(const char *path)
{
	size_t length;
	g_autofree char *bytes = read_file(path, "topology", TOPOLOGY_MAX_TEXT, &length);
	struct topology_error error;
	struct topology *topology = topology_parse(bytes, length, &error);

	if (!topology)
		fail_in_file(path, error.line, error.cause);
	topology_free(topology);
	return encode(bytes, length);
}

/* A built-in profile's name comes before a file's. */
static void add_profile(json_t *options, const char *word)
{
	struct profile_error error;
	struct profile profile;
	size_t length;

	if (profile_by_name(word, &profile)) {
		json_object_set_new(options, "profile", json_string(profile.name));
		return;
	}
	if (!strchr(word, '/') && !g_file_test(word, G_FILE_TEST_EXISTS))
		fail_usage(
			"--profile '%s': give weft, connectx, strict, or a file with the output of "
			"`ibv_devinfo -v`",
			word);

	g_autofree char *bytes = read_file(word, "profile", PROFILE_MAX_TEXT, &length);

	if (!profile_parse(bytes, length, &profile, &error))
		fail_in_file(word, error.line, error.cause);
	json_object_set_new(options, "profile-text", encode(bytes, length));
}

/* They are read once: one may be a pipe, and each run of `weft explore` must get the same. */
static void add_files(json_t *options)
{
	static json_t *files;

	if (!files) {
		files = json_object();
		if (given.profile)
			add_profile(files, given.profile);
		if (given.topology)
			json_object_set_new(files, "topology", topology_text(given.topology));
	}
	json_object_update(options, files);
}

static bool is_same_file(const char *path, const char *other_path)
{
	struct stat file;
	struct stat other;

	return !stat(path, &file) && !stat(other_path, &other) && file.st_dev == other.st_dev &&
	       file.st_ino == other.st_ino;
}

static void add_count(json_t *options, const char *name, const char *value, uint64_t most)
{
	if (value && given.topology)
		fail_usage("give either --%s or --topology", name);
	if (value)
		json_object_set_new(options, name,
				    json_integer(parse_number(name, value, 1, most)));
}

json_t *options_to_json(void)
{
	json_t *options =
		json_pack("{so* so* so* so*}", "net", choice("net", given.net, "shared", "own"),
			  "link", choice("link", given.link, "ib", "roce"), "sm",
			  choice("sm", given.sm, "embedded", "none"), "ordering",
			  choice("ordering", given.ordering, "kept", "weak"));

	if (given.adapters && given.rails)
		fail_usage("give either --adapters or --rails");
	add_count(options, "hosts", given.hosts, TOPOLOGY_MAX_HOSTS);
	add_count(options, "adapters", given.adapters, TOPOLOGY_MAX_HOST_PORTS);
	add_count(options, "rails", given.rails, TOPOLOGY_MAX_HOST_PORTS);
	if (given.wire && g_str_equal(text_in(options, "net"), "own"))
		fail_usage("give either --wire or --net own, which has no route to other machines");
	if (given.capture && given.topology && is_same_file(given.capture, given.topology))
		fail_usage("--capture '%s' would overwrite the --topology file", given.capture);
	if (given.capture && given.profile && is_same_file(given.capture, given.profile))
		fail_usage("--capture '%s' would overwrite the --profile file", given.capture);
	add_files(options);
	if (given.seed)
		json_object_set_new(
			options, "seed",
			json_sprintf("%" PRIu64, parse_number("seed", given.seed, 0, UINT64_MAX)));
	if (given.capture)
		json_object_set_new(options, "capture", absolute_path("capture", given.capture));
	if (given.routed && g_str_equal(text_in(options, "link"), "ib"))
		fail_usage("--routed is for RoCE; leave out --link ib");
	if (given.routed)
		json_object_set_new(options, "routed", json_true());
	if (given.no_shortcut)
		json_object_set_new(options, "no-shortcut", json_true());
	if (given.fast_timeouts && given.wire)
		fail_usage(
			"give either --fast-timeouts or --wire, on which any answer may yet come");
	if (given.fast_timeouts)
		json_object_set_new(options, "fast-timeouts", json_true());
	if (given.wire)
		json_object_set_new(options, "wire", text("wire", given.wire));
	return options;
}
