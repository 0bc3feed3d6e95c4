/* What the daemon takes from a poster that is stopped in the middle of a call. `a` is that poster.
 */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "base/restartable.h"
#include "daemon/adapter/shortcut/poster.h"
#include "ipc/cq_push.h"
#include "ipc/cqe.h"
#include "ipc/landing.h"
#include "support/adapter_rig.h"

/* Returns a's mem_fd on b, with its position at b's buffer. */
static int seek_into_peer(struct adapter_rig *rig)
{
	int fd = open("/proc/self/mem", O_RDWR);

	assert_int_equal(program_call(&rig->b,
				      (struct verbs_request){ VERBS_GIVE_MEM_FD,
							      .peer = rig->a.process->client->id },
				      fd, NULL),
			 0);
	program_verb(&rig->a, (struct verbs_request){ VERBS_GET_MEM_FD,
						      .peer = rig->b.process->client->id });
	lseek(fd, (off_t)rig->b.buffer, SEEK_SET);
	return fd;
}

/* Goes on with the write that it had prepared, and closes the mem_fd. */
static bool write_lands(struct adapter_rig *rig, int fd)
{
	bool written = write(fd, "x", 1) == 1;

	close(fd);
	assert_int_equal(rig->b.buffer[0] == 'x', written);
	return written;
}

static void enter_or_leave_call(struct program *program)
{
	program->qp->rings.shared->ops++;
}

static void destroy(struct program *program, uint32_t id)
{
	program_verb(program, (struct verbs_request){ VERBS_DESTROY, id });
}

static void a_prepared_write_lands_if_nothing_is_revoked(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	int fd = seek_into_peer(rig);

	enter_or_leave_call(&rig->a);
	rig_pass(rig, 10 * MILLISECOND);
	assert_true(write_lands(rig, fd));
}

static void deregistering_clears_the_key_and_fails_a_prepared_write(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	int fd = seek_into_peer(rig);
	struct key_grant grant;

	destroy(&rig->b, rig->b.region);
	assert_true(key_load(adapter_keys(rig->b.qp->adapter), rig->b.key, &grant));
	assert_false(grant.flags & KEY_VALID);
	assert_false(write_lands(rig, fd));
	program_post(&rig->a, IBV_WR_RDMA_WRITE, &rig->b, 8);
	assert_int_equal(program_poll(&rig->a)->status, IBV_WC_REM_ACCESS_ERR);
}

static void a_move_to_err_fails_a_prepared_write(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	int fd = seek_into_peer(rig);

	enter_or_leave_call(&rig->a);
	program_modify(&rig->b, (struct ibv_qp_attr){ IBV_QPS_ERR }, IBV_QP_STATE);
	assert_false(write_lands(rig, fd));
}

/* Takes b's lock, and fills the slot for a message of 8 bytes. */
static struct cq_claim begin_push(struct adapter_rig *rig, uint8_t flags)
{
	struct cq_producer producer = cq_producer(rig->b.cq->ring);
	struct cqe_request request = { rig->b.qp->object.id, 0, qp_number(rig->b.qp) };
	struct cq_claim claim;

	program_post_receive(&rig->b);
	enter_or_leave_call(&rig->a);
	assert_int_equal(cq_claim(&producer, rig->a.qp->shortcut->poster->id, 0, &claim),
			 CQ_CLAIMED);
	cqe_build_receive(&claim.slot->cqe, &request, 0,
			  &(struct cqe_message){ IBV_WC_RECV, 8, .flags = flags });
	return claim;
}

static void ask_for(struct adapter_rig *rig, unsigned int needs)
{
	program_verb(&rig->a,
		     (struct verbs_request){
			     VERBS_DESTINATION_NEEDS, rig->a.qp->object.id,
			     .needs = { 0, rig->a.qp->rings.shared->gate.generation, needs } });
}

static void a_push_that_is_not_committed_is_made_void_until_its_poster_leaves(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	struct cq_claim claim = begin_push(rig, 0);
	struct cq_shared *shared = rig->b.cq->ring.shared;

	ask_for(rig, NEED_LOCK);
	assert_false(cq_commit(&claim, SLOT_FULL));
	assert_null(program_poll(&rig->b));
	assert_int_equal(rig->b.qp->rings.rq.shared->taken, 0);
	rig_pass(rig, 2 * SECOND);
	assert_int_equal(shared->tail & (CQ_LOCKED | CQ_DEGRADED), CQ_DEGRADED);
	enter_or_leave_call(&rig->a);
	rig_pass(rig, 2 * SECOND);
	assert_int_equal(shared->tail & (CQ_LOCKED | CQ_DEGRADED), 0);
}

static void a_push_that_is_committed_is_finished_for_its_poster(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	struct cq_claim claim = begin_push(rig, 0);

	assert_true(cq_commit(&claim, SLOT_FULL));
	program_modify(&rig->b, (struct ibv_qp_attr){ IBV_QPS_ERR }, IBV_QP_STATE);
	assert_int_equal(program_poll(&rig->b)->status, IBV_WC_SUCCESS);
	assert_null(program_poll(&rig->b));
	assert_int_equal(rig->b.cq->ring.shared->tail & (CQ_LOCKED | CQ_DEGRADED), 0);
}

static void a_staged_payload_is_landed_for_its_poster(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	int fd = seek_into_peer(rig);
	struct cq_claim claim;

	ask_for(rig, NEED_BYTE_RING);
	claim = begin_push(rig, 0);
	memcpy(rig->b.cq->ring.bytes, "payload", 8);
	assert_true(cq_commit(&claim, SLOT_STAGED));
	assert_null(program_poll(&rig->b));
	ask_for(rig, NEED_LOCK);
	assert_false(write_lands(rig, fd) || cq_unstage(&claim));
	assert_int_equal(program_poll(&rig->b)->byte_len, 8);
	assert_string_equal((char *)rig->b.buffer, "payload");
}

static void defer_payload(struct adapter_rig *rig)
{
	struct process_page *page = rig->b.process->page;
	struct cq_producer producer = cq_producer(rig->b.cq->ring);
	struct cq_claim claim;

	ask_for(rig, NEED_DEFERRAL);
	object_set_add(&page->deferring_cqs, rig->b.cq->object.id);
	claim = begin_push(rig, CQE_IN_SLOT);
	memcpy(claim.slot->cqe.payload, "payload", 8);
	assert_true(cq_commit(&claim, SLOT_FULL));
	cq_finish(&producer, &claim, false);
}

static void a_consumer_that_is_copying_is_given_time_and_then_overtaken(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	const uint64_t *overtaken = &qp_port(rig->b.qp)->counters[HW_CONSUMERS_OVERTAKEN];

	defer_payload(rig);
	rig->b.cq->ring.shared->copier = COPIER_AT;
	rig_pass(rig, COPIER_PATIENCE * 3 / 4);
	assert_int_equal(*overtaken, 0);
	rig_pass(rig, COPIER_PATIENCE / 2);
	assert_int_equal(*overtaken, 1);
	assert_string_equal((char *)rig->b.buffer, "payload");
}

static void a_deferred_payload_lands_within_two_ticks(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	const struct process_page *page = rig->b.process->page;

	defer_payload(rig);
	rig_pass(rig, MILLISECOND);
	assert_int_equal(rig->b.buffer[0], 0);
	rig_pass(rig, 4 * MILLISECOND);
	assert_string_equal((char *)rig->b.buffer, "payload");
	assert_int_equal(deferral_state(page->deferral), DEFERRAL_CLOSED);
	assert_false(program_poll(&rig->b)->flags & CQE_DEFERRED);
}

static uint64_t place_of_a_new_cq(struct program *program)
{
	return program_verb(program, (struct verbs_request){ VERBS_CREATE_CQ, program->context,
							     .cq.entries = 16 })
		.cq.memory.offset;
}

static void a_cqs_memory_is_not_reused_while_a_poster_may_write_to_it(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	uint64_t place = rig->b.cq->block->ref.offset;

	begin_push(rig, 0);
	destroy(&rig->b, rig->b.qp->object.id);
	destroy(&rig->b, rig->b.cq->object.id);
	rig_pass(rig, 2 * SECOND);
	assert_int_not_equal(place_of_a_new_cq(&rig->b), place);
	enter_or_leave_call(&rig->a);
	rig_pass(rig, 2 * SECOND);
	assert_int_equal(place_of_a_new_cq(&rig->b), place);
}

/* Gives `a` a permit for a write to b's buffer, as if in the thread with that id. */
static struct permits *take_permit(struct adapter_rig *rig, enum way way, uint32_t where)
{
	struct permits *permits = &rig->a.process->page->permits;

	close(seek_into_peer(rig));
	permits->held[3].word = permit_word(rig->b.process->client->id, way, where);
	permits->parts[3][0] = (struct iovec){ rig->b.buffer, 1 };
	return permits;
}

/* The thread that runs this test is never asleep when the daemon looks. */
static void a_straggler_puts_off_the_reply_but_not_the_daemon(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	struct verbs_request request = { VERBS_DESTROY, rig->b.region };
	struct permits *permits = take_permit(rig, WAY_PID, gettid());
	struct message message;

	rig->a.process->client->pid = getpid();
	message_init(&message, MSG_VERBS, &request, sizeof(request));
	assert_int_equal(message_send(rig->b.socket, &message), 0);
	rig_pass(rig, MILLISECOND);
	rig->a.process->client->pid = 0;
	assert_int_equal(message_receive(rig->b.socket, &message), -EAGAIN);
	program_verb(&rig->a, (struct verbs_request){ VERBS_QUERY_DEVICE, rig->a.context });
	assert_int_equal(
		process_vm_writev(getpid(), &(struct iovec){ "x", 1 }, 1, permits->parts[3], 1, 0),
		-1);
	permits->held[3].word = 0;
	rig_pass(rig, 10 * MILLISECOND);
	assert_int_equal(message_receive(rig->b.socket, &message), 0);
	assert_int_equal(message.header.status, 0);
}

static void a_voided_permit_ends_a_copy_and_the_daemon_keeps_its_cpus(void **state)
{
	struct adapter_rig *rig = rig_connected(state);
	int cpu = sched_getcpu();
	struct permits *permits = take_permit(rig, WAY_ALIAS, cpu);
	struct restart_guard guard = { &permits->held[3].word, permits->held[3].word, cpu };
	cpu_set_t before, after;

	assert_int_equal(sched_getaffinity(0, sizeof(before), &before), 0);
	destroy(&rig->b, rig->b.region);
	assert_int_equal(sched_getaffinity(0, sizeof(after), &after), 0);
	assert_true(CPU_EQUAL(&before, &after) && (permits->held[3].word & PERMIT_VOID));
	guard.cpu = restartable_cpu();
	assert_false(restartable_move(&guard, rig->b.buffer, "x", 1) || rig->b.buffer[0]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_prepared_write_lands_if_nothing_is_revoked),
		RIG_TEST(deregistering_clears_the_key_and_fails_a_prepared_write),
		RIG_TEST(a_move_to_err_fails_a_prepared_write),
		RIG_TEST(a_straggler_puts_off_the_reply_but_not_the_daemon),
		RIG_TEST(a_voided_permit_ends_a_copy_and_the_daemon_keeps_its_cpus),
		RIG_TEST(a_push_that_is_not_committed_is_made_void_until_its_poster_leaves),
		RIG_TEST(a_push_that_is_committed_is_finished_for_its_poster),
		RIG_TEST(a_staged_payload_is_landed_for_its_poster),
		RIG_TEST(a_consumer_that_is_copying_is_given_time_and_then_overtaken),
		RIG_TEST(a_deferred_payload_lands_within_two_ticks),
		RIG_TEST(a_cqs_memory_is_not_reused_while_a_poster_may_write_to_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
