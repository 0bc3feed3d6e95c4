/* What posters ask for in order to take the shortcut. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/memory/mem_fd.h"
#include "daemon/adapter/memory/permits.h"
#include "daemon/adapter/objects/address.h"
#include "daemon/adapter/shortcut/cq_lock.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/shortcut/landing.h"
#include "daemon/adapter/verbs/handlers.h"

static void describe_receives(const struct gate *gate, struct destination_info *info)
{
	const struct srq *srq = gate_srq(gate);
	const struct cq *cq = gate_cq(gate);
	const struct qp *to = gate->to;

	info->cq = cq->block->ref;
	info->byte_ring = cq->byte_ring ? cq->byte_ring->ref : (struct shm_ref){ 0 };
	info->cq_id = cq->object.id;
	info->cq_capacity = cq->ring.capacity;
	info->timestamps = cq->timestamps;
	info->queue = srq ? srq->object.id : to->object.id;
	info->rq_pd = srq ? srq->pd->number : to->pd->number;
	info->rq = srq ? srq->block->ref : to->block->ref;
	info->rq.offset += srq ? 0 : QP_RQ_OFFSET;
	info->rq_shape = srq ? srq->ring.shape : to->rings.shape.rq;
	info->shared_rq = srq || to->transport.type == IBV_QPT_UD;
	info->locked_rq = srq && srq->many_cqs;
}

static void describe(const struct gate *gate, struct destination_info *info)
{
	struct process *receiver = gate_receiver(gate);
	const struct qp *to = gate->to;
	const struct process *keeper = xrc_keeper(to, receiver);
	const struct ibv_qp_attr *attr = &to->transport.attr;
	bool reliable = to->transport.type == IBV_QPT_RC || to->domain;

	info->peer = receiver->client->id;
	info->peer_page = receiver->page_block->ref;
	if (keeper && keeper != receiver)
		info->keeper_page = keeper->page_block->ref;
	info->mem_fd_withdrawn = mem_fd_is_withdrawn(receiver, gate->from->object.owner);
	info->keys = to->adapter->keys->id;
	info->locks = to->adapter->locks->id;
	info->pd = to->domain ? gate->xrc_srq->pd->number : to->pd->number;
	info->qpn = qp_number(to);
	info->qkey = attr->qkey;
	info->announce = attr->qp_state == IBV_QPS_RTR;
	info->access = attr->qp_access_flags;
	/*
	 * If the requester may have more READs outstanding than the responder takes, a burst of
	 * them can be an error, which only the engine finds.
	 */
	if (MAX(gate->from->transport.attr.max_rd_atomic, 1) > attr->max_dest_rd_atomic)
		info->access &= IBV_ACCESS_REMOTE_WRITE;
	info->mtu = transport_mtu(&gate->from->transport);
	info->waits_for_receive =
		qp_adapters(to)->fabric->profile.behaviour.waits &&
		(!reliable || gate->from->transport.attr.rnr_retry == RNR_RETRY_FOREVER);
	info->address = gate->address;
	info->path_bits = address_path_bits(to, &gate->address);
	describe_receives(gate, info);
}

/*
 * A process gives its mem_fd when it connects a QP, but the owner of an XRC SRQ need never do that.
 * So we open its memory anew, if the kernel lets us. After an exec that would be another program's,
 * which the older descriptor shows.
 */
static void open_mem_fd_for(struct process *target, struct process *poster)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", target->client->memory);
	int fd = mem_fd_wanted(target, poster) ? open(path, O_RDWR | O_CLOEXEC) : -1;

	if (fd >= 0 && memory_is_gone(target->client->memory))
		close(fd);
	else if (fd >= 0)
		mem_fd_add(target, poster, fd);
}

int verb_destination(struct verb *verb)
{
	struct qp *qp = (struct qp *)verb->object;
	struct gate *gate;

	if (verb->request.destination.index >= qp->rings.shape.gates)
		return -EINVAL;
	gate = gate_at(qp, verb->request.destination.index);
	if (!gate)
		return -ENOMEM;
	engines_drain(verb->adapters);
	if (qp->transport.type == IBV_QPT_UD)
		gate_review_datagram(gate, &verb->request.destination.av,
				     verb->request.destination.number);
	else if (qp->transport.type == IBV_QPT_XRC_SEND)
		gate_review_xrc(gate, verb->request.destination.number);
	else
		gate_review(qp);
	gate->shared->generation = verb->reply.destination.generation = gate->generation;
	if (qp->shortcut->gate_table)
		verb->reply.destination.gate_table = qp->shortcut->gate_table->ref;
	if (!gate_is_open(gate))
		return 0;
	if (gate->xrc_srq)
		open_mem_fd_for(gate_receiver(gate), verb->owner);
	describe(gate, &verb->reply.destination);
	return 0;
}

int verb_destination_needs(struct verb *verb)
{
	struct qp *qp = (struct qp *)verb->object;
	uint32_t needs = verb->request.needs.set;
	struct gate *gate;

	if (verb->request.needs.index >= qp->rings.shape.gates)
		return -EINVAL;
	gate = gate_at(qp, verb->request.needs.index);
	engines_drain(verb->adapters);
	/* Closing the gate has ended the poster's own push, so that much has been done for it. */
	if (!gate_is_open(gate) || gate->generation != verb->request.needs.generation)
		return needs == NEED_LOCK ? 0 : -ESTALE;
	if (needs & NEED_LOCK) {
		srq_lock(gate_srq(gate));
		cq_lock(gate_cq(gate));
		cq_unlock(gate_cq(gate));
		srq_unlock(gate_srq(gate));
	}
	if (needs & NEED_BYTE_RING) {
		if (!cq_make_byte_ring(gate_cq(gate)))
			return -ENOMEM;
		verb->reply.byte_ring = gate_cq(gate)->byte_ring->ref;
	}
	if ((needs & NEED_LANDING) && !deferral_close(gate_receiver(gate)))
		return -EBUSY;
	return (needs & NEED_DEFERRAL) && !deferral_open(gate_receiver(gate)) ? -EBUSY : 0;
}

int verb_give_mem_fd(struct verb *verb)
{
	struct process *poster = process_by_id(verb->adapters, verb->request.peer);

	if (verb->message->fd_count != 1 || !fd_is_in_proc(verb->message->fds[0]))
		return -EBADF;
	if (!poster || !mem_fd_wanted(verb->owner, poster))
		return 0;
	mem_fd_add(verb->owner, poster, message_take_fd(verb->message, 0));
	/* A poster that has asked in vain asks again only when its gate changes. */
	if (poster->shortcut->missed_mem_fd)
		gates_close_all(verb->adapters);
	poster->shortcut->missed_mem_fd = false;
	return 0;
}

int verb_get_mem_fd(struct verb *verb)
{
	struct process *target = process_by_id(verb->adapters, verb->request.peer);

	verb->fd = target ? mem_fd_fetch(target, verb->owner) : -1;
	if (verb->fd >= 0) {
		verb->reply.pid = permits_pid_for(target, verb->owner);
		return 0;
	}
	verb->owner->shortcut->missed_mem_fd |=
		!target || !mem_fd_is_withdrawn(target, verb->owner);
	return -ENOENT;
}
