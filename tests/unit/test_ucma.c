/*
 * When a program hears of its peer's disconnect, and how many events it may write itself. The
 * rdma_cm driver runs in a fabric of its own, on a clock that the test turns. The linker's --wrap
 * lets the test answer for the adapter and the scheduler, and see whether a file is readable.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <unistd.h>

#include "daemon/adapter/module.h"
#include "daemon/adapter/objects/adapter.h"
#include "daemon/fault/module.h"
#include "daemon/link/link.h"
#include "daemon/ucma/commands.h"
#include "daemon/ucma/module.h"
#include "daemon/umad/module.h"

enum {
	PORT = 7471,
	NO_EVENT = -1,
};

/* One end of the connection. */
struct end {
	struct device_file file;
	bool readable;
	uint32_t id;
	uint32_t qpn;
};

static struct rig {
	uint64_t time;
	struct fabric *fabric;
	struct client client; /* this process */
	struct end server, peer;
	bool unpolled, starved; /* the server's */
	char refusal[128];
} rig;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
bool __wrap_adapter_qp_has_unpolled_entries(const struct device *device, uint32_t qpn)
{
	return rig.unpolled && device->host == rig.server.file.host && qpn == rig.server.qpn;
}

bool __wrap_scheduling_is_starved(pid_t pid, uint64_t then)
{
	return rig.starved && pid == rig.server.file.pid;
}

void __wrap_device_file_set_ready(struct device_file *file, bool ready)
{
	container_of(file, struct end, file)->readable = ready;
}

void __wrap_device_file_wake(struct device_file *file)
{
	container_of(file, struct end, file)->readable = true;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static uint64_t read_clock(const struct clock *clock)
{
	return rig.time;
}

static void pass(unsigned int milliseconds)
{
	loop_run_until_idle(rig.fabric->loop);
	while (milliseconds--) {
		rig.time += MILLISECOND;
		loop_run_until_idle(rig.fabric->loop);
	}
}

static int write_command(struct end *end, const void *command, size_t size)
{
	int result = rdma_cm_driver.write(&(struct device_call){ &end->file, &rig.client }, command,
					  size);

	return result == (int)size ? 0 : result;
}

#define TRY(end, code, type, ...)                                                                  \
	write_command(end,                                                                         \
		      &(struct ucma_abi_##type){ .cmd = (code), .out = UINT16_MAX, __VA_ARGS__ },  \
		      sizeof(struct ucma_abi_##type))
#define CALL(...) (assert_int_equal(TRY(__VA_ARGS__), 0), pass(0))

/* Returns the id that the event is about. */
static uint32_t expect(struct end *end, int type)
{
	struct ucma_abi_event_resp event = { .event = NO_EVENT };

	assert_int_equal(end->readable, type != NO_EVENT);
	assert_int_equal(TRY(end, UCMA_CMD_GET_EVENT, get_event, .response = (uintptr_t)&event),
			 type == NO_EVENT ? DEVICE_WAIT : 0);
	assert_int_equal((int)event.event, type);
	return event.id;
}

static void open_end(struct end *end, struct host *host)
{
	*end = (struct end){ { &rdma_cm_driver, host, .pid = getpid() },
			     .qpn = 100 + host->number };
	assert_int_equal(rdma_cm_driver.open(&(struct device_call){ &end->file, &rig.client }), 0);
	CALL(end, UCMA_CMD_CREATE_ID, create_id, .uid = 1, .response = (uintptr_t)&end->id,
	     .ps = RDMA_PS_TCP);
}

static void connect_ends(struct end *server, struct end *peer)
{
	union ucma_address address = {
		.in = { AF_INET, htons(PORT), { htonl(host_address(server->file.host)) } }
	};

	CALL(server, UCMA_CMD_BIND_IP, bind_ip, .id = server->id, .addr = address.in6);
	CALL(server, UCMA_CMD_LISTEN, listen, .id = server->id);
	CALL(peer, UCMA_CMD_RESOLVE_IP, resolve_ip, .id = peer->id, .dst_addr = address.in6);
	expect(peer, RDMA_CM_EVENT_ADDR_RESOLVED);
	CALL(peer, UCMA_CMD_RESOLVE_ROUTE, resolve_route, .id = peer->id, .timeout_ms = 1);
	expect(peer, RDMA_CM_EVENT_ROUTE_RESOLVED);
	CALL(peer, UCMA_CMD_CONNECT, connect, .id = peer->id,
	     .conn_param = { peer->qpn, .valid = true });
	server->id = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	CALL(server, UCMA_CMD_ACCEPT, accept, .id = server->id, .uid = 2,
	     .conn_param = { server->qpn, .valid = true });
	expect(peer, RDMA_CM_EVENT_CONNECT_RESPONSE);
	CALL(peer, UCMA_CMD_ACCEPT, accept, .id = peer->id);
	expect(server, RDMA_CM_EVENT_ESTABLISHED);
}

static int set_up(void **state)
{
	static const struct module *const modules[] = { &link_module, &adapter_module, &umad_module,
							&ucma_module, &fault_module,   NULL };
	static const struct clock clock = { read_clock };

	rig = (struct rig){ .client.memory = open("/proc/self/mem", O_RDWR),
			    .unpolled = true,
			    .starved = true };

	struct loop *loop = loop_new(&clock);
	struct fabric_config config = { .options.link = SUBNET_ROCE,
					.loop = loop,
					.log = event_log_new(loop),
					.modules = modules };

	rig.fabric = fabric_new(&config, topology_default(2), NULL);
	rig.client.host = rig.fabric->hosts;
	open_end(&rig.server, &rig.fabric->hosts[0]);
	open_end(&rig.peer, &rig.fabric->hosts[1]);
	connect_ends(&rig.server, &rig.peer);
	return 0;
}

static int tear_down(void **state)
{
	struct loop *loop = rig.fabric->loop;
	struct event_log *log = rig.fabric->log;

	rdma_cm_driver.close(&rig.server.file);
	rdma_cm_driver.close(&rig.peer.file);
	fabric_free(rig.fabric);
	event_log_free(log);
	assert_int_equal(timer_queue_length(&loop->timers), 0);
	loop_free(loop);
	close(rig.client.memory);
	return 0;
}

static void disconnect(struct end *end)
{
	CALL(end, UCMA_CMD_DISCONNECT, disconnect, .id = end->id);
}

static void expect_a_hold(unsigned int milliseconds)
{
	disconnect(&rig.peer);
	pass(milliseconds);
	expect(&rig.server, NO_EVENT);
}

static void it_waits_until_the_process_has_had_a_cpu(void **state)
{
	expect_a_hold(50);
	rig.starved = false;
	pass(1);
	expect(&rig.server, RDMA_CM_EVENT_DISCONNECTED);
}

static void it_waits_until_the_completions_are_polled(void **state)
{
	expect_a_hold(50);
	rig.unpolled = false;
	pass(1);
	expect(&rig.server, RDMA_CM_EVENT_DISCONNECTED);
}

static void it_waits_200_ms_at_most(void **state)
{
	expect_a_hold(199);
	pass(1);
	expect(&rig.server, RDMA_CM_EVENT_DISCONNECTED);
}

static void later_events_wait_behind_it(void **state)
{
	expect_a_hold(1);
	CALL(&rig.server, UCMA_COMMAND_WRITE_EVENT, write_event, .id = rig.server.id,
	     .event = UCMA_EVENT_USER);
	expect(&rig.server, NO_EVENT);
	pass(200);
	expect(&rig.server, RDMA_CM_EVENT_DISCONNECTED);
	expect(&rig.server, UCMA_EVENT_USER);
}

static void the_file_may_close_while_it_waits(void **state)
{
	expect_a_hold(1);
}

static void it_does_not_wait_for_a_process_that_has_a_cpu(void **state)
{
	rig.starved = false;
	disconnect(&rig.peer);
	expect(&rig.server, RDMA_CM_EVENT_DISCONNECTED);
}

static void it_does_not_wait_with_nothing_to_poll(void **state)
{
	rig.unpolled = false;
	disconnect(&rig.peer);
	expect(&rig.server, RDMA_CM_EVENT_DISCONNECTED);
}

static void the_answer_to_its_own_disconnect_does_not_wait(void **state)
{
	disconnect(&rig.server);
	disconnect(&rig.peer);
	expect(&rig.server, RDMA_CM_EVENT_DISCONNECTED);
}

/* weft explore takes a fabric with a timer for one in which something is still to happen. */
static void an_id_that_is_destroyed_leaves_no_timer(void **state)
{
	struct ucma_abi_destroy_id_resp response;

	rig.unpolled = false;
	disconnect(&rig.server);
	disconnect(&rig.peer);
	assert_false(loop_is_at_rest(rig.fabric->loop));
	CALL(&rig.server, UCMA_CMD_DESTROY_ID, destroy_id, .id = rig.server.id,
	     .response = (uintptr_t)&response);
	rdma_cm_driver.close(&rig.peer.file);
	pass(0);
	assert_true(loop_is_at_rest(rig.fabric->loop));
	open_end(&rig.peer, rig.peer.file.host);
}

static void note_refusal(struct client *client, const char *call, int error, const char *reason,
			 bool probe)
{
	g_snprintf(rig.refusal, sizeof(rig.refusal), "%s: %s", call, reason);
}

static int write_an_event(struct end *end)
{
	return TRY(end, UCMA_COMMAND_WRITE_EVENT, write_event, .id = end->id,
		   .event = UCMA_EVENT_USER);
}

static void an_event_too_many_is_explained_by_the_limit(void **state)
{
	static const struct trace_hooks hooks = { .file_refused = note_refusal };

	adapters_subscribe(rig.fabric->adapters, &hooks);
	for (int i = 0; i < UCMA_MAX_WRITTEN_EVENTS; i++)
		assert_int_equal(write_an_event(&rig.server), 0);
	assert_int_equal(write_an_event(&rig.server), -ENOMEM);
	assert_string_equal(
		rig.refusal,
		"rdma_write_cm_event: the channel is at its limit of 262144 unread events");
	expect(&rig.server, UCMA_EVENT_USER);
	assert_int_equal(write_an_event(&rig.server), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(it_waits_until_the_process_has_had_a_cpu),
		TEST(it_waits_until_the_completions_are_polled),
		TEST(it_waits_200_ms_at_most),
		TEST(later_events_wait_behind_it),
		TEST(the_file_may_close_while_it_waits),
		TEST(it_does_not_wait_for_a_process_that_has_a_cpu),
		TEST(it_does_not_wait_with_nothing_to_poll),
		TEST(the_answer_to_its_own_disconnect_does_not_wait),
		TEST(an_id_that_is_destroyed_leaves_no_timer),
		TEST(an_event_too_many_is_explained_by_the_limit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
