#include "support/adapter_rig.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/adapter/module.h"
#include "daemon/diagnose/module.h"
#include "daemon/diagnose/observers.h"
#include "daemon/fault/module.h"
#include "daemon/fault/registry.h"
#include "daemon/model/clients.h"

static uint64_t read_clock(const struct clock *clock)
{
	return container_of(clock, struct adapter_rig, clock)->time;
}

void rig_pass(struct adapter_rig *rig, uint64_t time)
{
	loop_run_until_idle(rig->fabric->loop);
	for (uint64_t end = rig->time + time; rig->time < end;) {
		rig->time = MIN(rig->time + 100 * MICROSECOND, end);
		loop_run_until_idle(rig->fabric->loop);
	}
}

void rig_fault(struct adapter_rig *rig, const char *text)
{
	g_autoptr(GString) error = g_string_new(NULL);
	struct fault_spec spec;

	if (!fault_spec_parse(rig->fabric, &spec, text, error) ||
	    !fault_add(rig->fabric->faults, &spec, NULL, error))
		fail_msg("%s", error->str);
	rig_pass(rig, 0);
}

static int take_reply(struct program *program, struct verbs_reply *reply)
{
	struct message message;

	rig_pass(program->rig, 0);
	assert_int_equal(message_receive(program->socket, &message), 0);
	message_close_fds(&message);
	if (reply)
		memcpy(reply, message.body, sizeof(*reply));
	return message.header.status;
}

int program_call(struct program *program, struct verbs_request request, int fd,
		 struct verbs_reply *reply)
{
	struct message message;

	message_init(&message, MSG_VERBS, &request, sizeof(request));
	if (fd >= 0)
		message_add_fd(&message, fd);
	assert_int_equal(message_send(program->socket, &message), 0);
	return take_reply(program, reply);
}

struct verbs_reply program_verb(struct program *program, struct verbs_request request)
{
	struct verbs_reply reply;

	assert_int_equal(program_call(program, request, -1, &reply), 0);
	return reply;
}

/* With no pid, no fault can send the test a signal. */
static void attach(struct program *program, struct host *host)
{
	struct message message;
	int ends[2];

	assert_false(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
	program->socket = ends[0];
	message_init(&message, MSG_ATTACH, host->name, strlen(host->name) + 1);
	message_add_fd(&message, open("/proc/self/mem", O_RDWR));
	clients_accept(host->fabric, ends[1], 0, &message);
	assert_int_equal(take_reply(program, NULL), 0);
	program_verb(program, (struct verbs_request){ VERBS_JOIN });
	program->process = ((struct client *)host->clients.tail->data)->process;
}

static void start_program(struct program *program, struct adapter_rig *rig, struct host *host)
{
	uint64_t address = (uintptr_t)program->buffer;
	struct verbs_reply region;
	uint32_t cq, qp;

	program->rig = rig;
	attach(program, host);
	program->context = program_verb(program, (struct verbs_request){ VERBS_OPEN }).object_id;
	program->pd =
		program_verb(program, (struct verbs_request){ VERBS_ALLOC_PD, program->context })
			.object_id;
	region = program_verb(program, (struct verbs_request){
					       VERBS_REG_MR, program->pd,
					       .mr = { address, address, RIG_BUFFER,
						       IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE } });
	program->region = region.object_id;
	program->key = region.key;
	cq = program_verb(program, (struct verbs_request){ VERBS_CREATE_CQ, program->context,
							   .cq.entries = 16 })
		     .object_id;
	qp = program_verb(program,
			  (struct verbs_request){ VERBS_CREATE_QP, program->pd,
						  .qp = { { 8, 8, 1, 1 }, IBV_QPT_RC, cq, cq } })
		     .object_id;
	program->cq = object_of_kind(program->process, cq, OBJECT_CQ);
	program->qp = object_of_kind(program->process, qp, OBJECT_QP);
}

int adapter_rig_set_up(void **state)
{
	static const struct module *const modules[] = {
		&link_module,	  &adapter_module, &observers_module,
		&diagnose_module, &fault_module,   NULL,
	};
	struct adapter_rig *rig = g_new0(struct adapter_rig, 1);
	struct fabric_config config = { .options = { SUBNET_INFINIBAND, .embedded_sm = true },
					.modules = modules };

	rig->clock.read = read_clock;
	config.loop = loop_new(&rig->clock);
	config.log = event_log_new(config.loop);
	rig->fabric = fabric_new(&config, topology_default(2), NULL);
	while (!subnet_ready(rig->fabric->subnet))
		rig_pass(rig, MILLISECOND);
	start_program(&rig->a, rig, &rig->fabric->hosts[0]);
	start_program(&rig->b, rig, &rig->fabric->hosts[1]);
	for (size_t i = 0; i < RIG_BUFFER; i++)
		rig->a.buffer[i] = 1 + i % 251;
	*state = rig;
	return 0;
}

int adapter_rig_tear_down(void **state)
{
	struct adapter_rig *rig = *state;
	struct event_log *log = rig->fabric->log;
	struct loop *loop = rig->fabric->loop;

	fabric_free(rig->fabric);
	event_log_free(log);
	loop_free(loop);
	close(rig->a.socket);
	close(rig->b.socket);
	g_free(rig);
	return 0;
}

void program_modify(struct program *program, struct ibv_qp_attr attr, int mask)
{
	program_verb(program, (struct verbs_request){ VERBS_MODIFY_QP, program->qp->object.id,
						      .modify = { attr, mask } });
}

void program_connect(struct program *program, const struct program *peer, uint32_t receive_psn)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.path_mtu = IBV_MTU_1024,
		.rq_psn = receive_psn,
		.dest_qp_num = qp_number(peer->qp),
		.qp_access_flags = ACCESS_REMOTE,
		.ah_attr = { .dlid = adapter_first_port(peer->qp->adapter)->subnet->lid,
			     .port_num = 1 },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.port_num = 1,
		.timeout = RIG_TIMEOUT,
		.retry_cnt = RIG_RETRIES,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		program_modify(program, attr, IBV_QP_STATE | masks[attr.qp_state]);
}

struct adapter_rig *rig_connected(void **state)
{
	struct adapter_rig *rig = *state;

	program_connect(&rig->a, &rig->b, 0);
	program_connect(&rig->b, &rig->a, 0);
	return rig;
}

void program_post_receive(struct program *program)
{
	const struct rq_ring *ring = &program->qp->rings.rq;
	uint32_t ordinal = program->receives++;
	struct recv_wqe *wqe = rq_wqe(ring, ordinal);

	wqe->num_sge = 1;
	wqe->sge[0] = (struct ibv_sge){ (uintptr_t)program->buffer, RIG_BUFFER, program->key };
	*rq_room(ring, ordinal) =
		rq_room_word(ring, ordinal, ordinal % ring->shape.slots, RIG_BUFFER);
}

void program_post(struct program *program, enum ibv_wr_opcode opcode, const struct program *peer,
		  uint32_t length)
{
	const struct qp_rings *rings = &program->qp->rings;
	struct send_wqe wqe = {
		.ordinal = rings->shared->produced,
		.opcode = opcode,
		.flags = IBV_SEND_SIGNALED,
		.num_sge = 1,
		.remote = { (uintptr_t)peer->buffer, peer->key },
		.sge = { { (uintptr_t)program->buffer, length, program->key } },
	};

	memcpy(sq_wqe(rings, rings->shared->produced++), &wqe, rings->sq_stride);
	if (doorbell_ring(program->process->page, program->qp->object.id))
		eventfd_write(program->process->doorbell.fd, 1);
	rig_pass(program->rig, 0);
}

const struct cqe *program_poll(struct program *program)
{
	const struct cq_ring *ring = &program->cq->ring;
	const struct cqe *cqe = NULL;

	while (!cqe && cq_kind_at(ring, program->polled))
		cqe = cq_entry(ring, program->polled++);
	ring->shared->head =
		cq_word(program->polled, cqe ? cqe->cursor : cq_cursor(ring->shared->head));
	return cqe;
}
