/* Requests, timeouts and RMPP between agents. */
#include <errno.h>

#include "support/subnet_rig.h"

enum {
	VENDOR_CLASS = 0x31,
	HEADERS = offsetof(struct umad_vendor_packet, data),
};

static const struct mad_agent_config server_config = {
	.qpn = 1,
	.mgmt_class = VENDOR_CLASS,
	.class_version = 1,
	.oui = 0x001405,
	.methods = { 1 << UMAD_METHOD_GET | 1 << UMAD_METHOD_SEND },
	.rmpp = true,
};

struct pair {
	struct subnet_rig *rig;
	struct subnet_client *client;
	struct subnet_client *server;
};

static int set_up(void **state)
{
	struct pair *pair = *state = g_new(struct pair, 1);

	pair->rig = subnet_rig_new(topology_default(3), SUBNET_INFINIBAND, true);
	pair->client = subnet_client_new(pair->rig, subnet_rig_port(pair->rig, "h1", 1), SA_CLIENT);
	pair->server =
		subnet_client_new(pair->rig, subnet_rig_port(pair->rig, "h2", 1), server_config);
	return 0;
}

static int tear_down(void **state)
{
	g_autofree struct pair *pair = *state;

	subnet_client_free(pair->client);
	subnet_client_free(pair->server);
	subnet_rig_free(pair->rig);
	return 0;
}

static struct umad_vendor_packet vendor_mad(uint8_t method, uint64_t tid)
{
	return (struct umad_vendor_packet){
		.mad_hdr = { UMAD_BASE_VERSION, VENDOR_CLASS, 1, method, .tid = htobe64(tid) },
		.oui = { 0x00, 0x14, 0x05 },
	};
}

static int ask(const struct pair *pair, uint32_t timeout_ms, uint32_t retries)
{
	struct umad_vendor_packet mad = vendor_mad(UMAD_METHOD_GET, 7);

	return mad_agent_send(
		pair->client->agent,
		&(struct mad_message){
			{ 1, UMAD_QKEY, 2 }, &mad, sizeof(mad), timeout_ms, retries });
}

static void answer(const struct pair *pair)
{
	struct umad_vendor_packet mad =
		*(const struct umad_vendor_packet *)subnet_client_last(pair->server, NULL);

	mad.mad_hdr.method = UMAD_METHOD_GET_RESP;
	assert_int_equal(
		mad_agent_send(pair->server->agent,
			       &(struct mad_message){ pair->server->sender, &mad, sizeof(mad) }),
		0);
	subnet_rig_run(pair->rig, 0);
}

static void a_request_is_repeated_until_it_times_out(void **state)
{
	struct pair *pair = *state;

	assert_int_equal(ask(pair, 100, 2), 0);
	assert_int_equal(ask(pair, 100, 2), -EINVAL);
	subnet_rig_run(pair->rig, 299);
	assert_int_equal(pair->server->inbox->len, 3);
	assert_int_equal(pair->client->timeouts, 0);
	subnet_rig_run(pair->rig, 1);
	assert_int_equal(pair->client->timeouts, 1);
	answer(pair);
	assert_int_equal(pair->client->inbox->len, 0);
}

static void only_the_first_response_arrives(void **state)
{
	struct pair *pair = *state;

	ask(pair, 100, 2);
	subnet_rig_run(pair->rig, 0);
	answer(pair);
	answer(pair);
	subnet_rig_run(pair->rig, 1000);
	assert_int_equal(pair->client->inbox->len, 1);
	assert_int_equal(pair->client->sender.lid, 2);
	assert_int_equal(pair->client->timeouts, 0);
}

static void a_get_that_nobody_takes_is_refused(void **state)
{
	struct pair *pair = *state;
	struct umad_vendor_packet mad = vendor_mad(UMAD_METHOD_GET, 0);
	const struct umad_hdr *reply = subnet_client_call(pair->client, 3, &mad, NULL);

	assert_int_equal(be16toh(reply->status), UMAD_STATUS_ATTR_NOT_SUPPORTED);
}

static void a_method_has_one_owner(void **state)
{
	struct pair *pair = *state;
	struct mad_agent_config config = server_config;
	struct mad_agent *agent;

	assert_int_equal(mad_agent_register(pair->server->port, &config, &agent), -EINVAL);
	config.oui++;
	assert_int_equal(mad_agent_register(pair->server->port, &config, &agent), 0);
	mad_agent_unregister(agent);
	config.qpn = 0;
	assert_int_equal(mad_agent_register(pair->server->port, &config, &agent), -EINVAL);
}

static void a_stopped_host_has_an_sma_but_no_agents(void **state)
{
	struct pair *pair = *state;
	struct subnet_client *smp = subnet_client_new(pair->rig, pair->client->port, SMP_CLIENT);

	subnet_set_cpu_stopped(pair->server->port->node, true);
	ask(pair, 100, 0);
	subnet_rig_run(pair->rig, 1000);
	assert_int_equal(pair->server->inbox->len, 0);
	assert_non_null(subnet_client_smp(smp, "\1\2", UMAD_SM_ATTR_NODE_INFO, 0, NULL));
	subnet_set_cpu_stopped(pair->server->port->node, false);
	subnet_rig_run(pair->rig, 0);
	assert_int_equal(pair->server->inbox->len, 1);
	subnet_client_free(smp);
}

static void rmpp_carries_any_length_through_loss(void **state)
{
	struct pair *pair = *state;

	for (unsigned int seed = 1; seed <= 300; seed++) {
		size_t length = HEADERS + (seed < 100 ? (seed - 1) * 27
						      : g_rand_int(pair->rig->random) % 60000);
		g_autofree uint8_t *data = g_malloc0(length + MAD_SIZE);
		struct umad_vendor_packet mad = vendor_mad(UMAD_METHOD_SEND, seed);
		size_t received;

		mad.rmpp_hdr.rmpp_rtime_flags = UMAD_RMPP_FLAG_ACTIVE;
		memcpy(data, &mad, HEADERS);
		for (size_t i = HEADERS; i < length; i++)
			data[i] = g_rand_int(pair->rig->random);
		pair->rig->loss_percent = seed % 3 * 4;
		assert_int_equal(
			mad_agent_send(pair->client->agent,
				       &(struct mad_message){
					       { 1, UMAD_QKEY, 2 }, data, length, .retries = 7 }),
			0);
		subnet_rig_run(pair->rig, 40000);
		assert_int_equal(pair->server->inbox->len, seed);

		const uint8_t *copy = subnet_client_last(pair->server, &received);

		assert_int_equal(received, length);
		assert_memory_equal(copy + HEADERS, data + HEADERS, length - HEADERS);
		assert_int_equal(mad_agent_outstanding(pair->client->agent), 0);
	}
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		TEST(a_request_is_repeated_until_it_times_out),
		TEST(only_the_first_response_arrives),
		TEST(a_get_that_nobody_takes_is_refused),
		TEST(a_method_has_one_owner),
		TEST(a_stopped_host_has_an_sma_but_no_agents),
		TEST(rmpp_carries_any_length_through_loss),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
