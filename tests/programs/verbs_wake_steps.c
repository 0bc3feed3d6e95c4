/*
 * `verbs_wake_steps SEED POINTS block|poll stop|kill`: a poster on another host is stepped through
 * a post that fires a CQ, and is stopped or killed at one instruction of that after another. The
 * sleeper must still be woken for the next message, and never with nothing to read or to poll.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "support/events.h"

enum {
	WARM_UP = 12, /* messages, after which a poster has the channel's present pipe */
	RECEIVES = 8,
};

/* In memory that the poster shares. */
static struct board {
	struct card poster, receiver;
	_Atomic bool posted;
} * board;

static struct pair home; /* b sleeps; a is a poster that is never stopped */
static struct end victim;
static pid_t pid;
static bool polls;
/* The messages that had been polled when the sleeper last armed its CQ. */
static _Atomic uint64_t from_home, from_victim;

/* Posts once each time that it is continued. */
static int be_poster(void)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED }, *bad;
	struct end end = { 0 };

	end_open(&end);
	end.qp = end_new_qp(&end, IBV_QPT_RC);
	end.attr.rnr_retry = 7;
	end_connect(&end, &board->receiver, IBV_QPS_RTS);
	board->poster = end_card(&end);
	for (pid = getpid(); !kill(pid, SIGSTOP);) {
		int error = ibv_post_send(end.qp, &wr, &bad);

		board->posted = true;
		assert_int_equal(error, 0);
		expect_completion(end.send_cq, 0, IBV_WC_SUCCESS);
	}
	return 1;
}

/* It polls before it arms, so that each event must bring an entry. */
static void *sleep_and_poll(void *argument)
{
	uint64_t counts[2] = { 0 };
	struct ibv_wc wc;

	for (;;) {
		assert_int_equal(ibv_req_notify_cq(home.b.recv_cq, 0), 0);
		from_home = counts[0];
		from_victim = counts[1];
		assert_true(!polls || is_readable(home.b.channel->fd, -1));
		take_event(&home.b, home.b.recv_cq);
		assert_int_equal(ibv_poll_cq(home.b.recv_cq, 1, &wc), 1);
		do {
			assert_int_equal(wc.status, IBV_WC_SUCCESS);
			counts[wc.qp_num != home.b.qp->qp_num]++;
			post_receive(&home.b, 0, 0, 8);
		} while (ibv_poll_cq(home.b.recv_cq, 1, &wc));
	}
	return NULL;
}

/* Returns the signal at which the poster has stopped again. */
static int resume(int how)
{
	int status = 0;

	assert_true(!ptrace(how, pid, NULL, NULL) && waitpid(pid, &status, 0) == pid &&
		    WIFSTOPPED(status));
	return WSTOPSIG(status);
}

static void send_from_home(void)
{
	uint64_t goal = from_home + 1;

	send_nothing(&home.a);
	AWAIT(from_home == goal);
}

static void finish_post(uint64_t before)
{
	assert_int_equal(resume(PTRACE_CONT), SIGSTOP);
	AWAIT(from_victim == before + 1);
}

static void warm_up(void)
{
	for (int i = 0; i < WARM_UP; i++)
		finish_post(from_victim);
}

static void start_poster(void)
{
	int status;

	victim = home.b;
	victim.qp = end_new_qp(&victim, IBV_QPT_RC);
	board->receiver = end_card(&victim);
	pid = spawn_until_stopped("h2", (char *[]){ "verbs_wake_steps", NULL });
	end_connect(&victim, &board->poster, IBV_QPS_RTS);
	assert_true(!ptrace(PTRACE_SEIZE, pid, NULL, PTRACE_O_EXITKILL) &&
		    waitpid(pid, &status, 0) == pid);
	warm_up();
}

/* Returns how many it took, which is fewer if the post has returned. */
static uint32_t step(uint32_t instructions)
{
	uint32_t taken = 0;

	for (board->posted = false; taken < instructions && !board->posted; taken++)
		assert_int_equal(resume(PTRACE_SINGLESTEP), SIGTRAP);
	return taken;
}

static void stop_at(uint32_t instruction)
{
	uint64_t before = from_victim;

	step(instruction);
	send_from_home();
	finish_post(before);
	warm_up();
}

/* If its message has arrived, that must be polled with no help from a later one. */
static void kill_at(uint32_t instruction)
{
	uint32_t psn = attributes_of(victim.qp).rq_psn;
	uint64_t before = from_victim;

	step(instruction);
	assert_true(!kill(pid, SIGKILL) && waitpid(pid, NULL, 0) == pid);
	if (attributes_of(victim.qp).rq_psn != psn)
		AWAIT(from_victim == before + 1);
	send_from_home();
	start_poster();
}

int main(int count, char **arguments)
{
	uint32_t points, length;
	pthread_t sleeper;
	uint64_t seed;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	board = share_memory(sizeof(*board), count == 5);
	if (count != 5)
		return be_poster();
	seed = strtoull(arguments[1], NULL, 10);
	points = strtoul(arguments[2], NULL, 10);
	polls = !strcmp(arguments[3], "poll");
	end_open(&home.a);
	end_open(&home.b);
	end_add_srq(&home.b, RECEIVES);
	home.a.qp = end_new_qp(&home.a, IBV_QPT_RC);
	home.b.qp = end_new_qp(&home.b, IBV_QPT_RC);
	pair_connect(&home);
	for (int i = 0; i < RECEIVES; i++)
		post_receive(&home.b, 0, 0, 8);
	fcntl(home.b.channel->fd, F_SETFL, polls ? O_NONBLOCK : 0);
	pthread_create(&sleeper, NULL, sleep_and_poll, NULL);
	start_poster();
	length = step(UINT32_MAX);
	assert_int_equal(resume(PTRACE_CONT), SIGSTOP);
	AWAIT(from_victim == WARM_UP + 1);
	/* One instruction from each of so many equal parts of the post. */
	points = points < length ? points : length;
	for (uint64_t i = 0; i < points; i++)
		(strcmp(arguments[4], "kill") ? stop_at : kill_at)(
			(i * length + next_random(&seed) % length) / points);
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	printf("%u of %u instructions\n", points, length);
	return 0;
}
