/* The daemon's end of a mailbox. The test is the client, which may stop after any step. */

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <unistd.h>

#include "base/container_of.h"
#include "daemon/core/mailboxes.h"

struct rig {
	struct mailboxes all;
	struct inbox inbox;
	unsigned int delivered;
	int err;
	struct message request;
};

static void deliver(struct inbox *inbox, int err, struct message *request)
{
	struct rig *rig = container_of(inbox, struct rig, inbox);

	rig->delivered++;
	rig->err = err;
	rig->request = *request;
}

static bool reply(struct rig *rig, bool with_fd)
{
	struct message message;

	message_init(&message, MSG_VERBS, "reply", 6);
	if (with_fd)
		message_add_fd(&message, STDIN_FILENO);
	return inbox_reply(&rig->inbox, &message);
}

/* Two replies must come close together, which on a busy machine may take several tries. */
static void open_door(struct rig *rig)
{
	rig->all.watch = (struct core_watch){ 0 };
	while (rig->inbox.shared->door != DOOR_OPEN)
		assert_false(reply(rig, false));
}

static void leave_request(struct rig *rig)
{
	struct message message;

	message_init(&message, MSG_VERBS, "request", 8);
	mailbox_write(rig->inbox.shared, &message);
	assert_true(mailbox_change(&rig->inbox.shared->door, DOOR_OPEN, DOOR_USED));
}

/* Returns whether the loop would sleep. */
static bool turn(struct rig *rig)
{
	bool sleeps = mailboxes_watch(&rig->all, true);

	mailboxes_deliver(&rig->all);
	return sleeps;
}

static int set_up(void **state)
{
	struct rig *rig = *state = g_new0(struct rig, 1);

	return close(inbox_init(&rig->inbox, &rig->all, deliver));
}

static int tear_down(void **state)
{
	inbox_clear(&((struct rig *)*state)->inbox);
	g_free(*state);
	return 0;
}

static void a_request_waits_for_the_descriptors_that_came_before_it(void **state)
{
	struct rig *rig = *state;

	open_door(rig);
	leave_request(rig);
	mailboxes_deliver(&rig->all);
	assert_int_equal(rig->delivered, 0);
	assert_false(turn(rig));
	assert_true(rig->delivered == 1 && !rig->err && rig->request.header.type == MSG_VERBS);
	assert_string_equal((char *)rig->request.body, "request");
}

static void a_request_is_served_though_the_spin_is_over(void **state)
{
	struct rig *rig = *state;

	open_door(rig);
	leave_request(rig);
	rig->all.watch.busy_until = UINT64_MAX;
	assert_false(turn(rig));
	assert_true(turn(rig));
	assert_true(rig->delivered == 1 && rig->inbox.shared->door == DOOR_CLOSED);
}

static void a_client_that_stops_in_a_call_lets_the_daemon_sleep(void **state)
{
	struct rig *rig = *state;

	open_door(rig);
	rig->inbox.shared->reply = REPLY_AWAITED;
	while (!turn(rig))
		;
	assert_true(!rig->delivered && rig->inbox.shared->door == DOOR_CLOSED);
}

static void nothing_spins_after_a_lone_call_or_on_a_busy_core(void **state)
{
	struct rig *rig = *state;

	reply(rig, false);
	assert_true(rig->inbox.shared->door == DOOR_CLOSED && turn(rig));
	rig->all.watch.busy_until = UINT64_MAX;
	for (int i = 0; i < 100; i++)
		reply(rig, false);
	assert_true(rig->inbox.shared->door == DOOR_CLOSED && turn(rig));
}

static void a_reply_goes_where_the_client_looks(void **state)
{
	struct rig *rig = *state;
	struct mailbox *shared = rig->inbox.shared;

	assert_false(reply(rig, false));
	shared->reply = REPLY_AWAITED;
	assert_true(!reply(rig, true) && shared->reply == REPLY_BY_SOCKET);
	shared->reply = REPLY_AWAITED;
	assert_true(reply(rig, false) && shared->reply == REPLY_IS_HERE);
	assert_string_equal((char *)shared->body, "reply");
}

static void a_paused_request_is_kept(void **state)
{
	struct rig *rig = *state;

	open_door(rig);
	leave_request(rig);
	mailboxes_watch(&rig->all, false);
	inbox_set_paused(&rig->inbox, true);
	assert_true(turn(rig) && !rig->delivered);
	inbox_set_paused(&rig->inbox, false);
	assert_true(!turn(rig) && rig->delivered == 1);
}

static void nonsense_is_a_bad_message(void **state)
{
	struct rig *rig = *state;

	open_door(rig);
	rig->inbox.shared->length = MESSAGE_MAX_BODY + 1;
	rig->inbox.shared->door = 77;
	turn(rig);
	assert_true(rig->delivered == 1 && rig->err == -EBADMSG);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_request_waits_for_the_descriptors_that_came_before_it),
		TEST(a_request_is_served_though_the_spin_is_over),
		TEST(a_client_that_stops_in_a_call_lets_the_daemon_sleep),
		TEST(nothing_spins_after_a_lone_call_or_on_a_busy_core),
		TEST(a_reply_goes_where_the_client_looks),
		TEST(a_paused_request_is_kept),
		TEST(nonsense_is_a_bad_message),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
