/* Links, routes and the SMA, under the embedded SM and on RoCE. */
#include "support/subnet_rig.h"

static unsigned int setting(const char *name, unsigned int fallback)
{
	return getenv(name) ? strtoul(getenv(name), NULL, 10) : fallback;
}

static struct subnet_port *host_port(struct subnet_rig *rig, unsigned int index)
{
	return &subnet_node(rig->subnet, index)->ports[1];
}

static void default_fabrics_come_up(void **state)
{
	static const unsigned int sizes[] = { 1, 4, 36, 37, 256, 700 };

	for (size_t s = 0; s < G_N_ELEMENTS(sizes); s++) {
		struct subnet_rig *rig =
			subnet_rig_new(topology_default(sizes[s]), SUBNET_INFINIBAND, true);

		assert_true(subnet_ready(rig->subnet));
		assert_int_equal(subnet_deadline(rig->subnet), SUBNET_NEVER);
		for (unsigned int i = 0; i < sizes[s]; i++) {
			assert_int_equal(host_port(rig, i)->lid, i + 1);
			for (unsigned int j = 0; j < sizes[s]; j += 3) {
				struct subnet_route route =
					subnet_rig_route(host_port(rig, i), host_port(rig, j));

				assert_int_equal(route.drop, DROP_NONE);
				assert_ptr_equal(route.port, host_port(rig, j));
			}
		}
		subnet_rig_free(rig);
	}
}

static void without_an_sm_ports_stay_in_init(void **state)
{
	struct subnet_rig *rig = subnet_rig_new(topology_default(2), SUBNET_INFINIBAND, false);

	assert_int_equal(host_port(rig, 0)->state, IBV_PORT_INIT);
	assert_int_equal(host_port(rig, 0)->lid, 0);
	assert_int_equal(subnet_rig_route(host_port(rig, 0), host_port(rig, 1)).drop,
			 DROP_PORT_NOT_ACTIVE);
	subnet_rig_free(rig);
}

static void routes_spread_over_uplinks(void **state)
{
	struct subnet_rig *rig = subnet_rig_new(topology_default(54), SUBNET_INFINIBAND, true);
	uint64_t before[37];

	for (unsigned int p = 19; p <= 36; p++)
		before[p] = subnet_rig_port(rig, "s1", p)->counters[COUNTER_XMIT_PACKETS];
	for (unsigned int i = 18; i < 54; i++)
		subnet_rig_route(host_port(rig, 0), host_port(rig, i));
	for (unsigned int p = 19; p <= 36; p++)
		assert_int_equal(subnet_rig_port(rig, "s1", p)->counters[COUNTER_XMIT_PACKETS],
				 before[p] + 2);
	subnet_rig_free(rig);
}

static void two_hosts_on_one_cable(void **state)
{
	struct subnet_rig *rig = subnet_rig_new(
		topology_of("Ca 1 \"a\"\n[1] \"b\"[1]\nCa 1 \"b\"\n"), SUBNET_INFINIBAND, true);

	for (int round = 0; round < 2; round++) {
		assert_int_equal(subnet_rig_route(host_port(rig, 1), host_port(rig, 0)).drop,
				 DROP_NONE);
		subnet_set_power(host_port(rig, round)->node, false);
		subnet_rig_run(rig, 5000);
		subnet_set_power(host_port(rig, round)->node, true);
		subnet_rig_run(rig, 1000);
	}
	assert_int_equal(subnet_rig_route(host_port(rig, 0), host_port(rig, 1)).drop, DROP_NONE);
	subnet_rig_free(rig);
}

/* Switches joined by a random tree and some more cables, each with two hosts. */
static struct topology *random_topology(GRand *random)
{
	g_autoptr(GString) text = g_string_new(NULL);
	int count = g_rand_int_range(random, 2, 9);
	int used[9] = { 0 };

	for (int s = 0; s < count; s++) {
		g_string_append_printf(text, "Ca 1 \"h%d\"\n[1] \"s%d\"[39]\n", 2 * s, s);
		g_string_append_printf(text, "Ca 1 \"h%d\"\n[1] \"s%d\"[40]\n", 2 * s + 1, s);
		g_string_append_printf(text, "Switch 40 \"s%d\"\n", s);
		for (int cables = s ? g_rand_int_range(random, 1, 4) : 0; cables; cables--) {
			int peer = g_rand_int_range(random, 0, s);

			g_string_append_printf(text, "[%d] \"s%d\"[%d]\n", ++used[s], peer,
					       ++used[peer]);
		}
	}
	return topology_of(text->str);
}

static void mark_reachable(const struct subnet_node *node, bool *reachable)
{
	if (reachable[node->info->index])
		return;
	reachable[node->info->index] = true;
	for (unsigned int p = 1; p <= node->info->port_count; p++)
		if (node->ports[p].state != IBV_PORT_DOWN)
			mark_reachable(node->ports[p].peer->node, reachable);
}

static void check_connectivity(struct subnet_rig *rig, bool roce)
{
	unsigned int hosts = subnet_topology(rig->subnet)->host_count;
	bool reachable[32] = { false };

	mark_reachable(subnet_node(rig->subnet, hosts), reachable);
	for (unsigned int i = 0; i < hosts; i++) {
		if (!reachable[i])
			continue;
		assert_int_equal(host_port(rig, i)->lid, roce ? 0 : i + 1);
		for (unsigned int j = 0; j < hosts; j++)
			assert_int_equal(
				!subnet_rig_route(host_port(rig, i), host_port(rig, j)).drop,
				reachable[j]);
	}
}

static void disturb(struct subnet_rig *rig)
{
	const struct topology *topology = subnet_topology(rig->subnet);
	struct subnet_node *node =
		subnet_node(rig->subnet, g_rand_int_range(rig->random, 0, topology->node_count));
	bool up = g_rand_int(rig->random) % 3;

	if (node->info->type == NODE_SWITCH)
		subnet_set_link(&node->ports[g_rand_int_range(rig->random, 1, 5)], up);
	else if (g_rand_boolean(rig->random))
		subnet_set_link(&node->ports[1], up);
	else
		subnet_set_power(node, up);
}

/* Whatever is cut or restored, hosts can talk just when cables join them, and keep their LIDs. */
static void routes_follow_random_faults(void **state)
{
	for (unsigned int seed = 0; seed < setting("WEFT_SEEDS", 40); seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		bool roce = seed % 4 == 3;
		struct subnet_rig *rig = subnet_rig_new(
			random_topology(random), roce ? SUBNET_ROCE : SUBNET_INFINIBAND, true);

		g_rand_set_seed(rig->random, seed);
		for (int step = 0; step < 25; step++) {
			for (int count = g_rand_int_range(random, 1, 4); count; count--)
				disturb(rig);
			subnet_rig_run(rig, 0);
			check_connectivity(rig, roce);
		}
		subnet_rig_free(rig);
	}
}

static uint16_t set_port(struct subnet_client *client, const char *path, unsigned int port,
			 enum MAD_FIELDS field, uint32_t value)
{
	struct umad_smp smp = *subnet_client_smp(client, path, UMAD_SM_ATTR_PORT_INFO, port, NULL);

	field_set(smp.data, IB_PORT_STATE_F, 0);
	field_set(smp.data, IB_PORT_PHYS_STATE_F, 0);
	field_set(smp.data, field, value);
	return be16toh(subnet_client_smp(client, path, UMAD_SM_ATTR_PORT_INFO, port, smp.data)
			       ->status) &
	       ~UMAD_SMP_DIRECTION;
}

static void port_states_go_up_one_at_a_time(void **state)
{
	struct subnet_rig *rig = subnet_rig_new(topology_default(2), SUBNET_INFINIBAND, false);
	struct subnet_client *client = subnet_client_new(rig, host_port(rig, 0), SMP_CLIENT);

	assert_int_equal(set_port(client, "\1\2", 1, IB_PORT_STATE_F, IBV_PORT_ACTIVE),
			 UMAD_STATUS_INVALID_ATTR_VALUE);
	assert_int_equal(set_port(client, "\1\2", 1, IB_PORT_STATE_F, IBV_PORT_ARMED), 0);
	assert_int_equal(set_port(client, "\1\2", 1, IB_PORT_STATE_F, IBV_PORT_ACTIVE), 0);
	assert_int_equal(rig->changes, PORT_CHANGED_STATE | PORT_BECAME_ACTIVE);
	/* The answer gets away over the link that the Set takes down. */
	assert_int_equal(set_port(client, "\1\2", 1, IB_PORT_PHYS_STATE_F, PHYSICAL_DISABLED), 0);
	assert_int_equal(host_port(rig, 1)->physical_state, PHYSICAL_DISABLED);
	assert_null(subnet_client_smp(client, "\1\2", UMAD_SM_ATTR_NODE_INFO, 0, NULL));
	subnet_client_free(client);
	subnet_rig_free(rig);
}

static void data_follows_the_tables(void **state)
{
	struct subnet_rig *rig = subnet_rig_new(topology_default(3), SUBNET_INFINIBAND, true);
	struct subnet_client *client = subnet_client_new(rig, host_port(rig, 0), SMP_CLIENT);
	struct umad_smp smp = *subnet_client_smp(client, "\1", UMAD_SM_ATTR_LINEAR_FT, 0, NULL);
	static const struct {
		uint8_t port;
		enum drop_cause drop;
	} cases[] = { { 0xff, DROP_NO_ROUTE },
		      { 3, DROP_WRONG_ADDRESS },
		      { 1, DROP_LOOP },
		      { 9, DROP_LINK_DOWN },
		      { 2, DROP_NONE } };

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		smp.data[2] = cases[i].port;
		subnet_client_smp(client, "\1", UMAD_SM_ATTR_LINEAR_FT, 0, smp.data);
		assert_int_equal(subnet_rig_route(host_port(rig, 0), host_port(rig, 1)).drop,
				 cases[i].drop);
	}
	subnet_client_free(client);
	subnet_rig_free(rig);
}

static void switches_enforce_partitions(void **state)
{
	struct subnet_rig *rig = subnet_rig_new(topology_default(2), SUBNET_INFINIBAND, true);
	struct subnet_client *client = subnet_client_new(rig, host_port(rig, 0), SMP_CLIENT);
	const uint8_t table[UMAD_LEN_SMP_DATA] = { 0x80, 0x05 };

	subnet_client_smp(client, "\1", UMAD_SM_ATTR_PKEY_TABLE, 2 << 16, table);
	assert_int_equal(subnet_rig_route(host_port(rig, 0), host_port(rig, 1)).drop, DROP_NONE);
	set_port(client, "\1", 2, IB_PORT_PART_EN_OUTB_F, 1);
	assert_int_equal(subnet_rig_route(host_port(rig, 0), host_port(rig, 1)).drop,
			 DROP_PARTITION);
	assert_int_equal(subnet_rig_port(rig, "s1", 2)->counters[COUNTER_XMIT_CONSTRAINT_ERRORS],
			 1);
	subnet_client_free(client);
	subnet_rig_free(rig);
}

static void an_m_key_protects_until_its_lease_ends(void **state)
{
	struct subnet_rig *rig = subnet_rig_new(topology_default(1), SUBNET_INFINIBAND, false);
	struct subnet_client *client = subnet_client_new(rig, host_port(rig, 0), SMP_CLIENT);
	uint8_t info[UMAD_LEN_SMP_DATA] = { 0 };

	field_set64(info, IB_PORT_MKEY_F, 77);
	field_set(info, IB_PORT_MKEY_PROT_BITS_F, 2);
	field_set(info, IB_PORT_MKEY_LEASE_F, 3);
	assert_non_null(subnet_client_smp(client, "", UMAD_SM_ATTR_PORT_INFO, 0, info));
	assert_null(subnet_client_smp(client, "", UMAD_SM_ATTR_NODE_INFO, 0, NULL));
	subnet_rig_run(rig, 3000);
	assert_non_null(subnet_client_smp(client, "", UMAD_SM_ATTR_NODE_INFO, 0, NULL));
	subnet_client_free(client);
	subnet_rig_free(rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(default_fabrics_come_up),
		cmocka_unit_test(without_an_sm_ports_stay_in_init),
		cmocka_unit_test(routes_spread_over_uplinks),
		cmocka_unit_test(two_hosts_on_one_cable),
		cmocka_unit_test(routes_follow_random_faults),
		cmocka_unit_test(port_states_go_up_one_at_a_time),
		cmocka_unit_test(data_follows_the_tables),
		cmocka_unit_test(switches_enforce_partitions),
		cmocka_unit_test(an_m_key_protects_until_its_lease_ends),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
