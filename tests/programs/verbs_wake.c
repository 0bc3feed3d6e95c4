/* Completion events on a channel that has been used enough to have an event pipe. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "preload/objects/channel.h"
#include "preload/objects/qp.h"
#include "support/events.h"

static struct pair *warm_pair(void **state)
{
	struct pair *pair = connected(state, IBV_QPT_RC);

	warm_channel(pair);
	return pair;
}

static void expect_quiet(const struct end *end)
{
	await_adapter();
	assert_false(is_readable(end->channel->fd, 0));
}

static pid_t daemon_pid;

static void a_poster_wakes_the_sleeper_with_no_daemon(void **state)
{
	struct pair *pair = warm_pair(state);

	kill(daemon_pid, SIGSTOP);
	for (int i = 0; i < 100; i++) {
		raise_event(pair);
		assert_true(is_readable(pair->b.channel->fd, 0));
		take_event(&pair->b, pair->b.recv_cq);
		assert_false(is_readable(pair->b.channel->fd, 0));
	}
}

static int continue_daemon(void **state)
{
	kill(daemon_pid, SIGCONT);
	return pair_tear_down(state);
}

static void each_event_is_an_edge_whichever_way_it_comes(void **state)
{
	struct pair *pair = warm_pair(state);
	struct epoll_event event = { EPOLLIN | EPOLLET };
	int set = epoll_create1(0);
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(epoll_ctl(set, EPOLL_CTL_ADD, pair->b.channel->fd, &event), 0);
	for (int i = 0; i < 3; i++) {
		raise_event(pair);
		await_adapter();
		assert_int_equal(epoll_wait(set, &event, 1, 0), 1);
		assert_int_equal(epoll_wait(set, &event, 1, 0), 0);
	}
	fcntl(pair->b.channel->fd, F_SETFL, O_NONBLOCK);
	for (int i = 0; i < 3; i++)
		take_event(&pair->b, pair->b.recv_cq);
	assert_true(ibv_get_cq_event(pair->b.channel, &cq, &context) && errno == EAGAIN);
	expect_quiet(&pair->b);
	close(set);
}

/* Each way in which an event loop waits for one descriptor. */
static int wait_in_loop(int way, int fd, int timeout)
{
	struct epoll_event event = { EPOLLIN };
	int set = epoll_create1(0);
	int ready;

	assert_int_equal(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event), 0);
	if (way == 0)
		ready = poll(&(struct pollfd){ fd, POLLIN }, 1, timeout);
	else if (way == 1)
		ready = epoll_wait(set, &event, 1, timeout);
	else
		ready = epoll_pwait(set, &event, 1, timeout, NULL);
	close(set);
	return ready;
}

static void an_event_loop_that_has_just_had_an_event_waits_as_ever(void **state)
{
	struct pair *pair = warm_pair(state);
	int fd = pair->b.channel->fd;

	/* So many that some are not left out after spins in vain. */
	for (int i = 0; i < 30; i++) {
		uint64_t start;

		raise_event(pair);
		assert_int_equal(wait_in_loop(i % 3, fd, 1000) ?: is_readable(fd, -1), 1);
		take_event(&pair->b, pair->b.recv_cq);
		start = nanoseconds(CLOCK_MONOTONIC);
		if (i % 5 == 0) {
			assert_true(epoll_wait(fd + 999, &(struct epoll_event){ 0 }, 1, 1) < 0);
			assert_int_equal(errno, EBADF);
		} else if (i % 5 == 1) {
			assert_int_equal(wait_in_loop(i % 3, fd, 2), 0);
			assert_true(nanoseconds(CLOCK_MONOTONIC) - start >= UINT64_C(2000000));
		}
	}
}

/* Another connection, whose receives complete to a new CQ on b's channel. */
static struct pair beside(const struct pair *pair)
{
	struct pair other = *pair;

	other.b.recv_cq = ibv_create_cq(pair->b.context, 8, NULL, pair->b.channel, 0);
	other.a.qp = end_new_qp(&other.a, IBV_QPT_RC);
	other.b.qp = end_new_qp(&other.b, IBV_QPT_RC);
	pair_connect(&other);
	return other;
}

static void a_destroyed_cq_takes_only_its_own_unread_events_along(void **state)
{
	struct pair *pair = warm_pair(state);
	struct pair other = beside(pair);

	raise_event(&other);
	take_event(&other.b, other.b.recv_cq);
	raise_event(&other);
	raise_event(pair);
	assert_false(ibv_destroy_qp(other.a.qp) || ibv_destroy_qp(other.b.qp) ||
		     ibv_destroy_cq(other.b.recv_cq));
	take_event(&pair->b, pair->b.recv_cq);
	expect_quiet(&pair->b);
}

static atomic_bool acknowledged;

static void *destroy_cq(void *cq)
{
	return !ibv_destroy_cq(cq) && acknowledged ? cq : NULL;
}

static bool some_thread_awaits_acks(struct ibv_comp_channel *channel)
{
	const struct process_page *page = channel_of(channel)->object.process->page;

	return page->sleeps[0].kind == SLEEP_FOR_CQ_ACKS;
}

static void destroying_a_cq_waits_for_the_acknowledgement(void **state)
{
	struct pair *pair = warm_pair(state);
	struct pair other = beside(pair);
	struct ibv_cq *cq;
	pthread_t thread;
	void *result;

	raise_event(&other);
	assert_false(ibv_get_cq_event(pair->b.channel, &cq, &result) ||
		     ibv_destroy_qp(other.a.qp) || ibv_destroy_qp(other.b.qp) ||
		     pthread_create(&thread, NULL, destroy_cq, cq));
	AWAIT(some_thread_awaits_acks(pair->b.channel));
	acknowledged = true;
	ibv_ack_cq_events(cq, 1);
	assert_true(!pthread_join(thread, &result) && result == cq);
}

static void an_unread_event_outlasts_a_resize(void **state)
{
	struct pair *pair = warm_pair(state);

	for (int entries = 500; entries < 3000; entries *= 2) {
		raise_event(pair);
		assert_int_equal(ibv_resize_cq(pair->b.recv_cq, entries), 0);
		take_event(&pair->b, pair->b.recv_cq);
		expect_quiet(&pair->b);
	}
}

/* Plays a poster that stalls after its commit, with an entry that a poll takes but does not return.
 */
static void commit_and_stall(const struct end *end, struct cq_producer *producer,
			     struct cq_claim *claim)
{
	*producer = cq_producer(cq_of(end->recv_cq)->ring);
	assert_int_equal(cq_claim(producer, qp_of(end->qp)->poster, 0, claim), CQ_CLAIMED);
	claim->slot->cqe = (struct cqe){ .cursor = claim->cursor };
	assert_true(cq_commit(claim, SLOT_FULL));
}

static void a_late_poster_fires_only_an_arming_from_before_its_entry_was_polled(void **state)
{
	struct pair *pair = warm_pair(state);
	struct cq_producer producer;
	struct cq_claim claim = { 0 };

	for (int armed_before = 0; armed_before < 2; armed_before++) {
		commit_and_stall(&pair->b, &producer, &claim);
		expect_no_completion(pair->b.recv_cq);
		assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
		assert_int_equal(cq_finish(&producer, &claim, false), armed_before);
	}
}

static void a_poster_that_has_lost_the_lock_does_not_fire_the_next_arming(void **state)
{
	struct pair *pair = warm_pair(state);
	struct cq_producer producer;
	struct cq_claim claim = { 0 };

	assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
	commit_and_stall(&pair->b, &producer, &claim);
	post_receive(&pair->b, 0, 0, 8);
	send_nothing(&pair->a);
	take_event(&pair->b, pair->b.recv_cq);
	expect_completion(pair->b.recv_cq, 0, IBV_WC_SUCCESS);
	assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
	assert_false(cq_finish(&producer, &claim, false));
	expect_quiet(&pair->b);
}

static void a_program_that_has_long_polled_old_entries_is_woken_when_it_leaves_one(void **state)
{
	struct pair *pair = warm_pair(state);
	bool polls = true;

	for (uint64_t start = now_ns(); polls;) {
		post_receive(&pair->b, 0, 0, 8);
		assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
		send_nothing(&pair->a);
		take_event(&pair->b, pair->b.recv_cq);
		assert_int_equal(ibv_req_notify_cq(pair->b.recv_cq, 0), 0);
		polls = now_ns() - start < 150 * UINT64_C(1000000);
		if (polls)
			expect_completion(pair->b.recv_cq, 0, IBV_WC_SUCCESS);
	}
	take_event(&pair->b, pair->b.recv_cq);
}

/* A thread in ibv_get_cq_event(). */
struct sleeper {
	struct ibv_comp_channel *channel;
	pthread_t thread;
	_Atomic int error; /* -1 until the call has returned */
};

static void *sleep_for_event(void *argument)
{
	struct sleeper *sleeper = argument;
	struct ibv_cq *cq;
	void *context;
	int error = ibv_get_cq_event(sleeper->channel, &cq, &context) ? errno : 0;

	if (!error)
		ibv_ack_cq_events(cq, 1);
	sleeper->error = error;
	return NULL;
}

/* Returns once the thread has stopped spinning; with `deeply`, once it has stopped napping too. */
static void begin_sleep(struct sleeper *sleeper, const struct end *end, bool deeply)
{
	const struct channel_page *page = channel_of(end->channel)->page;

	*sleeper = (struct sleeper){ end->channel, .error = -1 };
	assert_int_equal(pthread_create(&sleeper->thread, NULL, sleep_for_event, sleeper), 0);
	AWAIT(page->sleepers || (page->nappers && !deeply));
}

static int end_sleep(struct sleeper *sleeper)
{
	assert_int_equal(pthread_join(sleeper->thread, NULL), 0);
	return sleeper->error;
}

static atomic_int signals;

static void count_signal(int number)
{
	signals++;
}

static void handle(int number, int flags)
{
	sigaction(number, &(struct sigaction){ .sa_handler = count_signal, .sa_flags = flags },
		  NULL);
}

static void a_signal_interrupts_the_wait_unless_its_handler_restarts_calls(void **state)
{
	struct pair *pair = warm_pair(state);
	struct sleeper sleeper;

	handle(SIGUSR1, SA_RESTART);
	handle(SIGUSR2, 0);
	for (int deeply = 0; deeply < 2; deeply++) {
		begin_sleep(&sleeper, &pair->b, deeply);
		signals = 0;
		pthread_kill(sleeper.thread, SIGUSR1);
		AWAIT(signals);
		raise_event(pair);
		assert_int_equal(end_sleep(&sleeper), 0);

		/* One that comes before the thread is inside the kernel interrupts nothing. */
		begin_sleep(&sleeper, &pair->b, deeply);
		AWAIT(sleeper.error >= 0 || (pthread_kill(sleeper.thread, SIGUSR2), false));
		assert_int_equal(end_sleep(&sleeper), EINTR);
	}
}

static void a_sleeper_can_be_cancelled(void **state)
{
	struct pair *pair = warm_pair(state);
	struct sleeper sleeper;

	for (int deeply = 0; deeply < 2; deeply++) {
		begin_sleep(&sleeper, &pair->b, deeply);
		pthread_cancel(sleeper.thread);
		assert_int_equal(end_sleep(&sleeper), -1);
		assert_int_equal(channel_of(pair->b.channel)->page->sleepers, 0);
		raise_event(pair);
		take_event(&pair->b, pair->b.recv_cq);
	}
}

static void each_of_two_sleepers_gets_one_event(void **state)
{
	struct pair *pair = warm_pair(state);
	struct sleeper first, second;

	begin_sleep(&first, &pair->b, true);
	begin_sleep(&second, &pair->b, false);
	raise_event(pair);
	AWAIT(!first.error || !second.error);
	raise_event(pair);
	assert_false(end_sleep(&first) || end_sleep(&second));
	expect_quiet(&pair->b);
}

static void a_channel_can_raise_sigio(void **state)
{
	struct pair *pair = warm_pair(state);
	int fd = pair->b.channel->fd;

	handle(SIGIO, SA_RESTART);
	raise_event(pair);
	assert_false(fcntl(fd, F_SETOWN, getpid()) || fcntl(fd, F_SETFL, O_ASYNC | O_NONBLOCK));
	take_event(&pair->b, pair->b.recv_cq);
	for (int i = 0; i < 20; i++) {
		signals = 0;
		raise_event(pair);
		AWAIT(signals);
		take_event(&pair->b, pair->b.recv_cq);
	}
	fcntl(fd, F_SETFL, 0);
}

static void channels_leave_the_program_most_of_its_descriptors(void **state)
{
	enum {
		LIMIT = 256,
		CHANNELS = LIMIT * 3 / 4
	};
	struct pair *pair = warm_pair(state);
	struct ibv_comp_channel *channels[CHANNELS];
	struct rlimit old;

	getrlimit(RLIMIT_NOFILE, &old);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LIMIT, old.rlim_max });
	for (int i = 0; i < CHANNELS; i++)
		assert_non_null(channels[i] = ibv_create_comp_channel(pair->b.context));
	setrlimit(RLIMIT_NOFILE, &old);
	for (int i = 0; i < CHANNELS; i++)
		assert_int_equal(ibv_destroy_comp_channel(channels[i]), 0);
}

/* Given the daemon's pid, this tests what holds only on the shortcut. */
int main(int count, char **arguments)
{
	const struct CMUnitTest direct[] = {
		cmocka_unit_test_setup_teardown(a_poster_wakes_the_sleeper_with_no_daemon,
						pair_set_up, continue_daemon),
	};
	const struct CMUnitTest tests[] = {
		PAIR_TEST(each_event_is_an_edge_whichever_way_it_comes),
		PAIR_TEST(an_event_loop_that_has_just_had_an_event_waits_as_ever),
		PAIR_TEST(a_destroyed_cq_takes_only_its_own_unread_events_along),
		PAIR_TEST(destroying_a_cq_waits_for_the_acknowledgement),
		PAIR_TEST(an_unread_event_outlasts_a_resize),
		PAIR_TEST(a_late_poster_fires_only_an_arming_from_before_its_entry_was_polled),
		PAIR_TEST(a_poster_that_has_lost_the_lock_does_not_fire_the_next_arming),
		PAIR_TEST(a_program_that_has_long_polled_old_entries_is_woken_when_it_leaves_one),
		PAIR_TEST(each_of_two_sleepers_gets_one_event),
		PAIR_TEST(channels_leave_the_program_most_of_its_descriptors),
	};
	const struct CMUnitTest with_signals[] = {
		PAIR_TEST(a_signal_interrupts_the_wait_unless_its_handler_restarts_calls),
		PAIR_TEST(a_sleeper_can_be_cancelled),
		PAIR_TEST(a_channel_can_raise_sigio),
	};

	if (count == 1)
		return cmocka_run_group_tests(tests, NULL, NULL);
	if (!strcmp(arguments[1], "signals"))
		return cmocka_run_group_tests(with_signals, NULL, NULL);
	daemon_pid = (pid_t)strtol(arguments[1], NULL, 10);
	return daemon_pid <= 0 || cmocka_run_group_tests(direct, NULL, NULL);
}
