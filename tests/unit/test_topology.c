/* Topology files: those that people have, and those that are wrong. */
#include "support/subnet_rig.h"

static const char plain[] = "Switch 8 \"sw\"\n"
			    "[1] \"n10\"[1]\n"
			    "[2] \"n2\"[2]\n"
			    "\n"
			    "Hca 1 \"n10\"\n"
			    "[1] \"sw\"[1]\n"
			    "\n"
			    "Hca 2 \"n2\"\n"
			    "[2] \"sw\"[2]\n";

static char *printed(struct topology *topology)
{
	GString *text = g_string_new(NULL);

	topology_print(topology, text);
	topology_free(topology);
	return g_string_free(text, false);
}

static void printing_and_reading_agree(void **state)
{
	static const unsigned int sizes[][3] = {
		{ 1, 1, 1 },
		{ 36, 1, 1 },
		{ 37, 1, 1 },
		{ 649, 1, 1 },
		{ TOPOLOGY_MAX_HOSTS, 1, 1 },
		{ 3, 12, 1 },
		{ 5, 1, 8 },
		{ 512, 16, 1 },
		{ 512, 1, 16 },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
		g_autofree char *first =
			printed(topology_generate(sizes[i][0], sizes[i][1], sizes[i][2]));
		g_autofree char *second = printed(topology_of(first));

		assert_true(g_str_equal(first, second));
	}
}

static void saved_forms_read_like_the_clean_one(void **state)
{
	static const char *const changes[][2] = {
		{ "\n", "\r\n" },
		{ "\n", "\r" },
		{ "\n", "\033[0m\n\033[1;32m" },
		{ "\n", " \t\n\n  " },
		{ " ", "\xc2\xa0" },
		{ "Switch", "\xef\xbb\xbfSWITCH" },
		{ "Switch", "Our cluster, rack 3\n$ ibnetdiscover\nSwitch" },
		{ "Switch", "Switch room 3, as cabled today\nSwitch" },
		{ "Hca", "ibwarn: [4711] mad_rpc: _do_madrpc failed\nNon-Chassis Nodes\nca" },
		{ "] \"sw\"", "][ext 4] \"SW\" " },
		{ "[1] \"sw\"[1]\n", "" },
	};
	g_autofree char *clean = printed(topology_of(plain));

	for (size_t i = 0; i < G_N_ELEMENTS(changes); i++) {
		g_autoptr(GString) text = g_string_new(plain);

		g_string_replace(text, changes[i][0], changes[i][1], 0);

		g_autofree char *result = printed(topology_of(text->str));

		assert_string_equal(result, clean);
	}
}

static void nodes_are_named_after_their_descriptions(void **state)
{
	static const char *const names[] = { "host", "n2", "n2-3", "n2-2", "n10", "core" };
	struct topology *topology = topology_of("Ca 1 \"a\" # \"n10 HCA-1\"\n"
						"Ca 1 \"b\" # \"n2 \"first\" \a!\"\n"
						"Switch 1 \"c\" # \"MF0;core:SB7800/U1\" lid 7\n"
						"Ca 1 \"d\" # \"n2 \"first\" \a!\"\n"
						"Ca 1 \"n2-2\"\n"
						"Ca 1 \"e\" # \"\"\n");

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		assert_string_equal(topology->nodes[i]->name, names[i]);
	assert_string_equal(topology->nodes[1]->description, "n2 \"first\"  !");
	assert_int_equal(topology->nodes[5]->ports[0].lid, 7);
	topology_free(topology);
}

/* Each node as HOST/DEVICE, in their order. */
static char *devices_of(const char *descriptions, unsigned int ports)
{
	g_auto(GStrv) defaults =
		g_strsplit("d0 d1 d2 d3 d4 d5 d6 d7 d8 d9 da db dc dd de df", " ", 0);
	g_auto(GStrv) each = g_strsplit(descriptions, ",", 0);
	g_autoptr(GString) text = g_string_new(NULL);
	GString *names = g_string_new(NULL);

	for (unsigned int i = 0; each[i]; i++)
		g_string_append_printf(text, "Ca %u \"n%u\" # \"%s\"\n", ports, i, each[i]);

	struct topology *topology = topology_of(text->str);

	topology_name_devices(topology, defaults);
	for (unsigned int i = 0; i < topology->device_count; i++) {
		const struct topology_node *node = topology->nodes[i];
		g_autofree char *name = g_strconcat(node->host_name, "/", node->device_name, NULL);

		assert_ptr_equal(topology_find(topology, name), node);
		g_string_append_printf(names, "%s%s", i ? " " : "", name);
	}
	topology_free(topology);
	return g_string_free(names, false);
}

static void nodes_of_one_name_are_one_host(void **state)
{
	static const struct {
		const char *descriptions;
		unsigned int ports;
		const char *devices;
	} cases[] = {
		{ "a mlx5_10,b ibp12s0,a mlx5_2", 1, "a/mlx5_2 a/mlx5_10 b/ibp12s0" },
		{ "a HCA-2,a HCA-1,a-2 HCA-1", 2, "a/d0 a/d1 a-2/d0" },
		{ "a,a", 1, "a/d0 a/d1" },
		{ "a HCA-1,a d0,a ../x1,a adapter", 1, "a/d1 a/d2 a/d3 a/d0" },
		{ "a ib0 left,a ib0 right", 1, "a/ib0 a/d0" },
		/* Machines that nobody has named. */
		{ "localhost ib0,localhost ib1,localhost ib0,localhost ib1", 1,
		  "host-localhost/ib0 host-localhost/ib1 host-localhost-2/ib0 host-localhost-2/ib1" },
		{ "MT4123 ConnectX6 Mellanox Technologies,MT4123 ConnectX6 Mellanox Technologies",
		  1, "MT4123/d0 MT4123-2/d0" },
		{ ",", 1, "host/d0 host-2/d0" },
		{ "a 1,a 2,a 3", 8, "a/d0 a/d1 a-2/d0" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *devices = devices_of(cases[i].descriptions, cases[i].ports);

		assert_string_equal(devices, cases[i].devices);
	}
}

static void no_host_gets_a_name_that_has_a_meaning(void **state)
{
	static const char *const cases[][2] = {
		{ "localhost HCA-1", "host-localhost" },
		{ "LocalHost.localdomain mlx5_0", "host-LocalHost-localdomain" },
		{ "localhost.", "host-localhost-" },
		{ "localhost4.localdomain4", "host-localhost4-localdomain4" },
		{ "a.localhost", "host-a-localhost" },
		{ "ip6-localhost", "host-ip6-localhost" },
		{ "ip6-allnodes", "host-ip6-allnodes" },
		{ "10.0.0.5 HCA-1", "host-10-0-0-5" },
		{ "0x7f.1", "host-0x7f-1" },
		{ "7", "host-7" },
		{ "localhost2", "localhost2" },
		{ "ip6-gateway", "ip6-gateway" },
		{ "7a", "7a" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *text = g_strdup_printf("Ca 1 \"%s\"\n", cases[i][0]);
		struct topology *topology = topology_of(text);

		assert_string_equal(topology->nodes[0]->name, cases[i][1]);
		topology_free(topology);
	}
}

static void rates_come_from_comments_or_options(void **state)
{
	struct topology *topology =
		topology_of("Ca 4 \"a\"\n"
			    "[1] \"b\"[1] # lid 1 lmc 0 \"1xSDR\" lid 2 2xNDR s=4 w=2\n"
			    "[2] \"b\"[2] w=1 s=2\n"
			    "[3] \"b\"[3] e=1 s=4 w=8\n"
			    "[4] \"b\"[4]\n"
			    "Ca 4 \"b\"\n"
			    "[1] \"a\"[1]\n");
	static const unsigned int mbps[] = { 200000, 5000, 168000, 100000 };

	for (size_t i = 0; i < G_N_ELEMENTS(mbps); i++)
		assert_int_equal(link_rate_mbps(topology->nodes[1]->ports[i + 1].rate), mbps[i]);
	topology_free(topology);
}

static void assert_refused(const char *text, size_t length, unsigned int line, const char *cause)
{
	struct topology_error error;

	assert_null(topology_parse(text, length, &error));
	if (error.line != line || !strstr(error.cause, cause))
		fail_msg("expected line %u, '%s'; got line %u, '%s'", line, cause, error.line,
			 error.cause);
}

static void mistakes_are_refused_with_line_and_cause(void **state)
{
	static const struct {
		const char *text;
		unsigned int line;
		const char *cause;
	} cases[] = {
		{ "", 0, "no host" },
		{ "Switch 8 \"s\"\n", 0, "no host" },
		{ "Swtich 8 \"s\"\n", 1, "found 'Swtich 8" },
		{ "Ca 1 \"a\"\r\n\r\n1] \"b\"[1]", 3, "expected Switch, Ca" },
		{ "[1] \"a\"[1]\n", 1, "before any Switch" },
		{ "Ca \"a\"\n", 1, "number of ports" },
		{ "Ca 9 \"a\"\n", 1, "1 to 8 ports" },
		{ "Switch 255 \"a\"\n", 1, "1 to 254 ports" },
		{ "Ca 1 a\n", 1, "double quotes" },
		{ "Ca 1 \"a\"\nCa 1 \"A\"\n", 2, "already defined on line 1" },
		{ "Ca 1 \"a\"\n[2] \"a\"[1]\n", 2, "no port 2" },
		{ "Ca 1 \"a\"\n[1] \"a\"[1]\n", 2, "to itself" },
		{ "Ca 1 \"a\"\n[1] \"b\"[1]\n", 2, "defines \"b\"" },
		{ "Ca 1 \"a\"\n[1] \"b\"[2]\nCa 1 \"b\"\n", 2, "\"b\" has no port 2" },
		{ "Ca 1 \"a\"\n[1] \"b\"\n", 2, "port number in brackets is missing" },
		{ "Ca 2 \"a\"\n[1] \"b\"[1]\n[2] \"b\"[1]\nCa 1 \"b\"\n", 3, "already connected" },
		{ "Ca 1 \"a\"\n[1] \"b\"[1] w=40\n", 2, "a width is a mask" },
		{ "caguid=0x5\nCa 1 \"a\"\ncaguid=0x5\nCa 1 \"b\"\n", 4, "node on line 2" },
		{ "caguid=0x11112222333344445\n", 1, "a number" },
		{ "include \"more\"\n", 1, "not supported" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		assert_refused(cases[i].text, strlen(cases[i].text), cases[i].line, cases[i].cause);
	assert_refused("C\0a\0", 4, 0, "UTF-16");
}

static void limits_are_stated(void **state)
{
	g_autoptr(GString) text = g_string_new(NULL);

	for (unsigned int i = 0; i <= TOPOLOGY_MAX_HOSTS; i++)
		g_string_append_printf(text, "Ca 1 \"h%u\"\n", i);
	assert_refused(text->str, text->len, TOPOLOGY_MAX_HOSTS + 1, "at most 4096");
	for (unsigned int i = TOPOLOGY_MAX_HOSTS; i < TOPOLOGY_MAX_DEVICES; i++)
		g_string_append_printf(text, "Ca 1 \"h0 %u\"\n", i);
	assert_refused(text->str, text->len, TOPOLOGY_MAX_DEVICES + 1, "at most 8192");
	g_string_replace(text, "Ca 1", "Ca 8", 0);
	assert_refused(text->str, text->len, TOPOLOGY_MAX_END_PORTS / 8 + 1, "32768 ports in all");
	g_string_set_size(text, TOPOLOGY_MAX_TEXT + 1);
	assert_refused(text->str, text->len, 0, "larger than 16 MiB");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(printing_and_reading_agree),
		cmocka_unit_test(saved_forms_read_like_the_clean_one),
		cmocka_unit_test(nodes_are_named_after_their_descriptions),
		cmocka_unit_test(nodes_of_one_name_are_one_host),
		cmocka_unit_test(no_host_gets_a_name_that_has_a_meaning),
		cmocka_unit_test(rates_come_from_comments_or_options),
		cmocka_unit_test(mistakes_are_refused_with_line_and_cause),
		cmocka_unit_test(limits_are_stated),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
