/* The embedded SA's records, groups and reports, and the SM's way with other SMs. */
#include <infiniband/sa.h>
#include <infiniband/umad_sa_mcm.h>

#include "support/subnet_rig.h"

enum {
	HOSTS = 40,
	PATH_BY_GIDS = 3 << 2,
	PATH_PKEY = 1 << 13,
	PATH_MTU = 3 << 16,
	STANDBY = 2,
	MASTER = 3,
	FULL_MEMBER = UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER,
	SEND_ONLY = UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_FULL_MEMBER,
};

static struct subnet_rig *rig;
static struct subnet_client *clients[HOSTS];

static int set_up(void **state)
{
	struct mad_agent_config config = { 1, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION,
					   .methods = { 1 << UMAD_METHOD_REPORT }, .rmpp = true };

	rig = subnet_rig_new(topology_default(HOSTS), SUBNET_INFINIBAND, true);
	for (unsigned int i = 0; i < HOSTS; i++)
		clients[i] = subnet_client_new(rig, &subnet_node(rig->subnet, i)->ports[1], config);
	return 0;
}

static int tear_down(void **state)
{
	for (unsigned int i = 0; i < HOSTS; i++)
		subnet_client_free(clients[i]);
	subnet_rig_free(rig);
	return 0;
}

static unsigned int sa_status(const struct umad_sa_packet *answer)
{
	assert_non_null(answer);
	return be16toh(answer->mad_hdr.status) >> 8;
}

static const struct umad_sa_packet *get_path(unsigned int to, uint64_t more,
					     struct ibv_path_record path)
{
	memcpy(&path.sgid, clients[0]->port->gids, sizeof(path.sgid));
	memcpy(&path.dgid, clients[to]->port->gids, sizeof(path.dgid));
	return subnet_client_sa(clients[0], UMAD_METHOD_GET, UMAD_SA_ATTR_PATH_REC,
				PATH_BY_GIDS | more, &path, sizeof(path), NULL);
}

static void paths_obey_the_request_and_the_links(void **state)
{
	const struct ibv_path_record *path =
		(const void *)get_path(39, 0, (struct ibv_path_record){ 0 })->data;

	assert_int_equal(be16toh(path->slid), 1);
	assert_int_equal(be16toh(path->dlid), 40);
	assert_int_equal(path->pkey, PKEY_DEFAULT);
	assert_int_equal(path->mtu, 0x80 | IBV_MTU_4096);
	assert_int_equal(path->rate, 0x80 | IBV_RATE_100_GBPS);
	path = (const void *)get_path(39, PATH_MTU,
				      (struct ibv_path_record){ .mtu = 0x40 | IBV_MTU_2048 })
		       ->data;
	assert_int_equal(path->mtu, 0x80 | IBV_MTU_1024);
	assert_int_equal(sa_status(get_path(39, PATH_PKEY,
					    (struct ibv_path_record){ .pkey = htobe16(0x8002) })),
			 UMAD_SA_STATUS_NO_RECORDS);
	subnet_set_link(clients[39]->port, false);
	subnet_rig_run(rig, 0);
	assert_int_equal(sa_status(get_path(39, 0, (struct ibv_path_record){ 0 })),
			 UMAD_SA_STATUS_NO_RECORDS);
}

static void tables_come_whole(void **state)
{
	unsigned int nodes = subnet_topology(rig->subnet)->node_count;
	size_t count;

	subnet_client_sa(clients[5], UMAD_SA_METHOD_GET_TABLE, UMAD_SA_ATTR_NODE_REC, 0, NULL, 112,
			 &count);
	assert_int_equal(count, nodes);
	subnet_client_sa(clients[5], UMAD_SA_METHOD_GET_TABLE, UMAD_SA_ATTR_PATH_REC, 0, NULL, 64,
			 &count);
	assert_int_equal(count, nodes * nodes);
	assert_int_equal(sa_status(subnet_client_sa(clients[5], UMAD_METHOD_GET,
						    UMAD_SA_ATTR_NODE_REC, 0, NULL, 112, NULL)),
			 UMAD_SA_STATUS_TOO_MANY_RECORDS);
}

static const struct umad_sa_packet *change_membership(unsigned int host, uint8_t method,
						      uint8_t join_state)
{
	struct umad_sa_mcmember_record record = { .mgid = { 0xff, 0x12, 0xab },
						  .qkey = 5,
						  .pkey = PKEY_DEFAULT,
						  .scope_state = join_state };

	memcpy(record.portgid, clients[host]->port->gids, sizeof(record.portgid));
	return subnet_client_sa(
		clients[host], method, UMAD_SA_ATTR_MCMEMBER_REC,
		UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID |
			UMAD_SA_MCM_COMP_MASK_JOIN_STATE | UMAD_SA_MCM_COMP_MASK_QKEY |
			UMAD_SA_MCM_COMP_MASK_PKEY | UMAD_SA_MCM_COMP_MASK_SL |
			UMAD_SA_MCM_COMP_MASK_FLOW_LABEL | UMAD_SA_MCM_COMP_MASK_TCLASS,
		&record, sizeof(record), NULL);
}

static void count_copy(void *copies, struct subnet_port *port)
{
	((unsigned int *)copies)[port->node->info->index]++;
}

static void check_group(const uint8_t *join_states, unsigned int sender)
{
	unsigned int copies[HOSTS] = { 0 };

	subnet_route_multicast(clients[sender]->port,
			       &(struct address){ .dlid = LID_MULTICAST_FIRST + 1 }, PKEY_DEFAULT,
			       (struct subnet_traffic){ 1, 100 }, count_copy, copies);
	for (unsigned int i = 0; i < HOSTS; i++)
		assert_int_equal(copies[i], i != sender && join_states[i] == FULL_MEMBER);
}

/* Through joins, leaves and cut uplinks, each receiving member gets one copy and others none. */
static void multicast_reaches_just_the_members(void **state)
{
	uint8_t join_states[HOSTS] = { 0 };

	for (int step = 0; step < 300; step++) {
		unsigned int host = g_rand_int_range(rig->random, 0, HOSTS);
		uint8_t wanted = g_rand_int(rig->random) % 4 ? FULL_MEMBER : SEND_ONLY;

		assert_int_equal(
			sa_status(change_membership(
				host, join_states[host] ? UMAD_SA_METHOD_DELETE : UMAD_METHOD_SET,
				join_states[host] ?: wanted)),
			0);
		join_states[host] = join_states[host] ? 0 : wanted;
		if (step % 10 == 0)
			subnet_set_link(subnet_rig_port(rig, step % 20 ? "s1" : "s2",
							g_rand_int_range(rig->random, 19, 23)),
					g_rand_boolean(rig->random));
		subnet_rig_run(rig, 0);
		for (unsigned int sender = 0; sender < HOSTS; sender++)
			if (join_states[sender])
				check_group(join_states, sender);
	}
}

static unsigned int subscribe(uint16_t trap, bool on)
{
	struct mad_inform_info info = { .lid_begin = 0xffff,
					.is_generic = 1,
					.subscribe = on,
					.type = 0xffff,
					.trap = htobe16(trap),
					.producer = htobe32(0xffffff) };

	return sa_status(subnet_client_sa(clients[0], UMAD_METHOD_SET, UMAD_ATTR_INFORM_INFO, 0,
					  &info, sizeof(info), NULL));
}

static const struct mad_notice *last_report(uint16_t trap)
{
	subnet_rig_run(rig, 0);

	const struct umad_sa_packet *report = subnet_client_last(clients[0], NULL);
	const struct mad_notice *notice = (const struct mad_notice *)report->data;

	assert_int_equal(report->mad_hdr.method, UMAD_METHOD_REPORT);
	assert_int_equal(be16toh(notice->trap), trap);
	return notice;
}

static void subscribers_get_reports(void **state)
{
	assert_int_equal(subscribe(0xffff, true), 0);
	subnet_set_link(clients[30]->port, false);
	assert_memory_equal(last_report(65)->service.gid, clients[30]->port->gids,
			    sizeof(struct gid));
	subnet_set_link(clients[30]->port, true);
	assert_memory_equal(last_report(64)->service.gid, clients[30]->port->gids,
			    sizeof(struct gid));
	change_membership(7, UMAD_METHOD_SET, FULL_MEMBER);
	assert_int_equal(last_report(66)->service.gid[2], 0xab);
	change_membership(7, UMAD_SA_METHOD_DELETE, FULL_MEMBER);
	assert_int_equal(last_report(67)->service.gid[2], 0xab);
	subnet_port_set_is_sm(clients[9]->port, true);
	assert_int_equal(be16toh(last_report(144)->local.lid), 10);
	assert_int_equal(subscribe(0xffff, false), 0);
	assert_int_equal(subscribe(0xffff, false), UMAD_SA_STATUS_REQ_INVALID);
}

static size_t count_services(void)
{
	size_t count;

	subnet_client_sa(clients[1], UMAD_SA_METHOD_GET_TABLE, UMAD_SA_ATTR_SERVICE_REC, 0, NULL,
			 176, &count);
	return count;
}

static void a_service_lasts_for_its_lease(void **state)
{
	uint8_t record[176] = { 1 };

	field_set(record, IB_SA_SR_LEASE_F, 2);
	subnet_client_sa(clients[0], UMAD_METHOD_SET, UMAD_SA_ATTR_SERVICE_REC, 0x17, record,
			 sizeof(record), NULL);
	assert_int_equal(count_services(), 1);
	subnet_rig_run(rig, 2000);
	assert_int_equal(count_services(), 0);
}

/* Another SM, as far as SMInfo goes. */
struct rival {
	struct subnet_port *port;
	struct mad_agent *agents[2];
	unsigned int state;
};

static void rival_receive(void *context, const struct mad_message *message)
{
	struct rival *rival = context;
	struct umad_smp smp = *(const struct umad_smp *)message->data;

	if (smp.method == UMAD_METHOD_SET && be32toh(smp.attr_mod) == 1)
		rival->state = MASTER;
	smp.method = UMAD_METHOD_GET_RESP;
	smp.status =
		smp.mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE ? htobe16(UMAD_SMP_DIRECTION) : 0;
	field_set64(smp.data, IB_SMINFO_GUID_F, rival->port->guid);
	field_set(smp.data, IB_SMINFO_STATE_F, rival->state);
	mad_agent_send(rival->agents[0], &(struct mad_message){ message->peer, &smp, sizeof(smp) });
}

static void rival_start(struct rival *rival, unsigned int host)
{
	struct mad_agent_config config = { 0,
					   UMAD_CLASS_SUBN_LID_ROUTED,
					   1,
					   .methods = { 1 << UMAD_METHOD_GET |
							1 << UMAD_METHOD_SET },
					   .receive = rival_receive,
					   .context = rival };

	*rival = (struct rival){ clients[host]->port, .state = STANDBY };
	mad_agent_register(rival->port, &config, &rival->agents[0]);
	config.mgmt_class = UMAD_CLASS_SUBN_DIRECTED_ROUTE;
	mad_agent_register(rival->port, &config, &rival->agents[1]);
	subnet_port_set_is_sm(rival->port, true);
	subnet_rig_run(rig, 0);
}

static void rival_exit(struct rival *rival)
{
	mad_agent_unregister(rival->agents[0]);
	mad_agent_unregister(rival->agents[1]);
	subnet_port_set_is_sm(rival->port, false);
}

static bool embedded_sa_answers(void)
{
	return get_path(1, 0, (struct ibv_path_record){ 0 });
}

static void the_sm_yields_and_comes_back(void **state)
{
	struct rival first;
	struct rival second;

	rival_start(&first, 20);
	assert_int_equal(first.state, MASTER);
	rival_start(&second, 21);
	subnet_rig_run(rig, 10000);
	assert_false(embedded_sa_answers());
	assert_int_equal(second.state, STANDBY);
	rival_exit(&first);
	subnet_rig_run(rig, 250);
	assert_int_equal(second.state, MASTER);
	rival_exit(&second);
	rig->changes = 0;
	subnet_rig_run(rig, 250);
	assert_true(embedded_sa_answers());
	assert_int_equal(rig->changes, PORT_CLIENT_REREGISTER);
	subnet_rig_run(rig, 10000);
	assert_int_equal(subnet_deadline(rig->subnet), SUBNET_NEVER);
}

static void the_sm_stands_in_for_a_crashed_one(void **state)
{
	struct rival rival;

	rival_start(&rival, 20);
	subnet_set_cpu_stopped(rival.port->node, true);
	subnet_rig_run(rig, 4000);
	assert_true(embedded_sa_answers());
	subnet_set_cpu_stopped(rival.port->node, false);
	subnet_rig_run(rig, 500);
	assert_false(embedded_sa_answers());
	rival_exit(&rival);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		TEST(paths_obey_the_request_and_the_links), TEST(tables_come_whole),
		TEST(multicast_reaches_just_the_members),   TEST(subscribers_get_reports),
		TEST(a_service_lasts_for_its_lease),	    TEST(the_sm_yields_and_comes_back),
		TEST(the_sm_stands_in_for_a_crashed_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
