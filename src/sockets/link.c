#include "sockets/link.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "sockets/anchor.h"
#include "sockets/liveness.h"
#include "sockets/service.h"

enum {
	ID_SEND = _Alignof(struct link) - 1,
	WANTED_INLINE = 64,
	RNR_TIMER = 12, /* 0.64 ms; the credits leave no cause for it */
	TRANSMISSIONS = 8,
	/* A direction becomes wide after so many, which take about as long as widening does. */
	BULK_MESSAGES = 256,
	MAX_WIDE_REGIONS = 32,
};

static_assert(2 * SLOTS <= ID_SEND, "a slot's number must fit below the link's alignment");

unsigned backlogged_links;
static unsigned wide_regions;

static struct link *link_of(const struct ibv_wc *completion)
{
	return (struct link *)(uintptr_t)(completion->wr_id & ~(uint64_t)ID_SEND);
}

static int post_receives(struct link *link, slot_set slots)
{
	struct slots *memory = link->connection->slots;
	bool is_wide = link->wide_slots_mr;
	const struct ibv_mr *region = link->wide_slots_mr ?: link->slots_mr;
	struct ibv_recv_wr requests[SLOTS], *bad;
	struct ibv_sge buffers[SLOTS];
	int count = 0;

	for (; slots; slots &= slots - 1, count++) {
		unsigned slot = __builtin_ctzll(slots) % SLOTS + (is_wide ? SLOTS : 0);

		link->narrow_receives += !is_wide;
		buffers[count] = (struct ibv_sge){ (uintptr_t)slot_bytes(memory, slot),
						   slot_size(is_wide), region->lkey };
		requests[count] = (struct ibv_recv_wr){ (uintptr_t)link + slot,
							&requests[count + 1], &buffers[count], 1 };
	}
	if (!count)
		return 0;
	requests[count - 1].next = NULL;
	return -ibv_post_recv(link->qp, requests, &bad);
}

/* The QP gives up no sooner than the watch does, so that one setting rules both. */
static uint8_t ack_timeout(void)
{
	uint8_t exponent = 1;

	while ((UINT64_C(4096) << exponent) * TRANSMISSIONS < settings.timeout_ms * MILLISECONDS)
		exponent++;
	return exponent;
}

static int move_qp(struct link *link, enum ibv_qp_state state)
{
	struct ibv_qp_attr attributes = { .qp_state = state };
	int mask;

	if (rdma_init_qp_attr(link->connection->id, &attributes, &mask))
		return -errno;
	/* For link_probe(). No region allows remote access. */
	attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	attributes.min_rnr_timer = RNR_TIMER;
	if (settings.timeout_ms)
		attributes.timeout = ack_timeout();
	/* The kernel may add bits of its own above these. */
	return -ibv_modify_qp(link->qp, &attributes, mask & (2 * IBV_QP_DEST_QPN - 1));
}

static int create_qp(struct link *link)
{
	struct ibv_pd *pd = link->queue->device->pd;
	struct ibv_qp_init_attr attributes = {
		.qp_context = link,
		.send_cq = link->queue->cq,
		.recv_cq = link->queue->cq,
		.cap = { SEND_DEPTH, SLOTS, 1, 1, WANTED_INLINE },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = true,
	};

	link->qp = ibv_create_qp(pd, &attributes);
	if (!link->qp)
		return -errno;
	link->max_inline = attributes.cap.max_inline_data;
	return move_qp(link, IBV_QPS_INIT);
}

static struct ibv_mr *register_region(struct link *link, void *start, size_t length, int access)
{
	struct ibv_mr *region = ibv_reg_mr(link->queue->device->pd, start, length, access);

	/* Under ibv_fork_init() registering hides memory from children, but they need the stream.
	 */
	if (region)
		madvise(link->connection->stream, sizeof(struct stream), MADV_DOFORK);
	return region;
}

/* NULL if the process has had its share. Most locked memory is left for new connections. */
static struct ibv_mr *register_wide(struct link *link, void *start, size_t length, int access)
{
	struct ibv_mr *region;
	struct rlimit limit;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (wide_regions >= MIN(MAX_WIDE_REGIONS, limit.rlim_cur / 3 / WIDE_RING_BYTES))
		return NULL;
	call_block_signals();
	region = register_region(link, start, length, access);
	wide_regions += region != NULL;
	return region;
}

static void deregister_wide(struct ibv_mr *region)
{
	if (!region)
		return;
	ibv_dereg_mr(region);
	wide_regions--;
}

void links_after_fork(void)
{
	backlogged_links = wide_regions = 0;
}

static int register_memory(struct link *link)
{
	struct connection *connection = link->connection;

	connection->slots = connection->slots ?: slots_create();
	if (!connection->slots)
		return -errno;
	link->ring_mr =
		register_region(link, connection->stream, offsetof(struct stream, wide_ring), 0);
	if (!link->ring_mr)
		return -errno;
	link->slots_mr = register_region(link, connection->slots->narrow,
					 sizeof(connection->slots->narrow), IBV_ACCESS_LOCAL_WRITE);
	return link->slots_mr ? 0 : -errno;
}

int link_create(struct connection *connection)
{
	struct link *link = aligned_alloc(_Alignof(struct link), sizeof(*link));

	if (!link)
		return -ENOMEM;
	*link = (struct link){ .connection = connection,
			       .owes_proof = true,
			       .credits = DATA_SLOTS,
			       .reported = connection->stream->in.consumed };
	connection->stream->has_used_buffers = true;
	connection->link = link;
	link->queue = queue_join(connection->id->verbs->device);
	if (!link->queue)
		return -ENOMEM;
	return register_memory(link) ?: create_qp(link) ?: post_receives(link, ~(slot_set)0 >> (64 - SLOTS));
}

int link_connect(struct link *link)
{
	int error = move_qp(link, IBV_QPS_RTR) ?: move_qp(link, IBV_QPS_RTS);

	if (!error)
		error = liveness_add(link->connection->id);
	link->watched = !error;
	return error;
}

void link_await_proof(struct link *link)
{
	link->owes_proof = false;
	link->awaits_proof = true;
	link->reported = link->connection->stream->in.received;
}

uint32_t link_qp_number(const struct link *link)
{
	return link->qp->qp_num;
}

static unsigned in_flight(const struct link *link)
{
	return link->requests - link->completions;
}

bool link_is_busy(const struct link *link)
{
	return in_flight(link);
}

size_t link_room(const struct link *link)
{
	const struct stream *stream = link->connection->stream;
	size_t messages = MIN(link->credits, SEND_DEPTH - in_flight(link));

	if (link->broken || link->awaits_proof || link->owes_proof ||
	    link->connection->disconnected || stream->out.posted < stream->out.written)
		return 0;
	return MIN(messages * slot_size(stream->out.is_wide),
		   outbox_room(stream, ring_size(&stream->out)));
}

/* A reader reports at the latest when it has emptied a batch of slots. */
bool link_has_left_unread(const struct link *link)
{
	const struct outbox *out = &link->connection->stream->out;

	return out->is_wide && out->posted - out->released > (size_t)CREDIT_BATCH * WIDE_SLOT_BYTES;
}

static void set_backlogged(struct link *link, bool backlogged)
{
	if (link->backlogged == backlogged)
		return;
	link->backlogged = backlogged;
	backlogged_links += backlogged ? 1 : -1;
	if (backlogged)
		service_start_ticking();
}

void link_destroy(struct link *link)
{
	struct connection *connection = link->connection;

	link->broken = true;
	connection->link = NULL;
	set_backlogged(link, false);
	if (link->watched)
		liveness_remove(connection->id);
	if (link->qp)
		ibv_destroy_qp(link->qp);
	if (link->ring_mr)
		ibv_dereg_mr(link->ring_mr);
	if (link->slots_mr)
		ibv_dereg_mr(link->slots_mr);
	deregister_wide(link->wide_ring_mr);
	deregister_wide(link->wide_slots_mr);
	if (link->queue)
		queue_leave(link->queue);
	free(link);
}

static void break_locked(struct link *link, int error, uint64_t grace)
{
	struct connection *connection = link->connection;

	link->broken = true;
	set_backlogged(link, false);
	if (connection->stream->phase > PHASE_RDMA)
		return;
	if (grace)
		connection_suspect(connection, error, grace);
	else
		connection_fail(connection, error);
}

void link_break(struct link *link, int error, uint64_t grace)
{
	connection_lock(link->connection);
	break_locked(link, error, grace);
	connection_advance(link->connection);
	connection_unlock(link->connection);
}

struct batch {
	struct ibv_send_wr requests[SEND_DEPTH];
	struct ibv_sge buffers[SEND_DEPTH];
	int count;
};

static void add_message(struct link *link, struct batch *batch, struct iovec payload,
			uint32_t flags)
{
	const struct inbox *in = &link->connection->stream->in;
	uint32_t consumed = MIN(in->consumed, in->received) - link->reported;
	struct ibv_send_wr *request = &batch->requests[batch->count];
	struct ibv_sge *buffer = &batch->buffers[batch->count++];

	*buffer = (struct ibv_sge){ (uintptr_t)payload.iov_base, payload.iov_len,
				    (link->wide_ring_mr ?: link->ring_mr)->lkey };
	request->wr_id = (uintptr_t)link + ID_SEND;
	request->next = request + 1;
	request->sg_list = buffer;
	request->num_sge = payload.iov_len > 0;
	request->opcode = IBV_WR_SEND_WITH_IMM;
	request->send_flags =
		IBV_SEND_SOLICITED | (payload.iov_len <= link->max_inline ? IBV_SEND_INLINE : 0);
	request->imm_data = htobe32(flags | link->owed_flags |
				    link->owed_credits << MESSAGE_CREDITS_SHIFT | consumed);
	link->reported += consumed;
	link->owed_credits = link->owed_flags = 0;
	link->credits -= payload.iov_len > 0;
	link->requests++;
}

/* All that is unread may have to be repeated on the anchor, so the kernel must have room for it. */
static void count_full_message(struct link *link)
{
	if (link->full_messages < BULK_MESSAGES && ++link->full_messages == BULK_MESSAGES &&
	    anchor_capacity(link->connection->fd) >= WIDE_RING_BYTES)
		link->owed_flags |= MESSAGE_ASKS_WIDE;
}

static void fill_batch(struct link *link, struct batch *batch)
{
	struct stream *stream = link->connection->stream;
	struct outbox *out = &stream->out;
	uint64_t start = out->posted;

	if (link->owes_proof)
		add_message(link, batch, (struct iovec){ &stream->proof, sizeof(stream->proof) },
			    MESSAGE_PROOF);
	link->owes_proof = false;
	while (out->posted < out->ring_end && link->credits && in_flight(link) < SEND_DEPTH) {
		struct iovec run = outbox_run(stream, out->posted);

		run.iov_len = MIN(run.iov_len, slot_size(out->is_wide));
		if (run.iov_len == SLOT_BYTES)
			count_full_message(link);
		add_message(link, batch, run, 0);
		out->posted += run.iov_len;
	}
	if (out->posted != start)
		counters.rdma_sent += out->posted - start;

	bool fin_is_due = out->shut && !link->sent_fin && out->posted == out->written;

	if (in_flight(link) < SEND_DEPTH && (fin_is_due || link->owed_credits >= CREDIT_BATCH)) {
		add_message(link, batch, (struct iovec){ 0 }, fin_is_due ? MESSAGE_FIN : 0);
		link->sent_fin |= fin_is_due;
	}
}

void link_transmit(struct link *link)
{
	struct connection *connection = link->connection;
	const struct outbox *out = &connection->stream->out;
	struct ibv_send_wr *bad;
	struct batch batch;

	if (link->broken)
		return;
	batch.count = 0;
	if (!link->awaits_proof && !connection->disconnected)
		fill_batch(link, &batch);
	/*
	 * Before the post, as the peer may close once it has read these bytes, and a record that
	 * came after that would reset it.
	 */
	if (out->copying &&
	    (out->posted == out->written || (out->shut && out->flushed == out->written)))
		anchor_end_copy(connection);
	set_backlogged(link, out->posted < out->written || out->shut != link->sent_fin ||
				     link->owed_credits >= CREDIT_BATCH || connection->closing);
	/* An acknowledgement wakes nobody, so one that we wait for is looked for. */
	if (in_flight(link) == SEND_DEPTH || (connection->closing && in_flight(link)))
		service_wake_at(link->connection, now() + TICK);
	if (!batch.count)
		return;
	batch.requests[batch.count - 1].next = NULL;
	if (ibv_post_send(link->qp, batch.requests, &bad))
		break_locked(link, EIO, EXPLANATION_GRACE);
}

void link_probe(struct link *link)
{
	struct ibv_send_wr *bad,
		request = { .wr_id = (uintptr_t)link + ID_SEND, .opcode = IBV_WR_RDMA_WRITE };

	link->requests++;
	if (ibv_post_send(link->qp, &request, &bad))
		break_locked(link, EIO, EXPLANATION_GRACE);
}

static void repost(struct link *link, slot_set slots)
{
	if (!link->broken && post_receives(link, slots))
		break_locked(link, EIO, EXPLANATION_GRACE);
}

void link_recycle(struct link *link, slot_set slots)
{
	repost(link, slots);
	link->owed_credits += __builtin_popcountll(slots);
	if (link->owed_credits >= CREDIT_BATCH)
		link_transmit(link);
}

static bool is_legal(const struct link *link, uint32_t header, const char *payload, size_t length)
{
	const struct stream *stream = link->connection->stream;

	if (link->awaits_proof)
		return (header & MESSAGE_PROOF) && length == sizeof(struct proof) &&
		       !memcmp(payload, &stream->greeting.secret, sizeof(uint64_t));
	return !(header & MESSAGE_PROOF) &&
	       !(length && stream->in.finished && !stream->in.copy_is_last) &&
	       link->credits + (header >> MESSAGE_CREDITS_SHIFT & MESSAGE_CREDITS_MASK) <=
		       DATA_SLOTS &&
	       stream->out.released + (header & MESSAGE_CONSUMED_MASK) <= stream->out.posted;
}

static void take_proof(struct link *link, const char *payload)
{
	struct stream *stream = link->connection->stream;

	link->awaits_proof = false;
	memcpy(&stream->proof, payload, sizeof(stream->proof));
	if (stream->in.copy_end == COPY_EARLY)
		stream->in.copy_end = be64toh(stream->proof.tcp_bytes);
	/* Otherwise the first repeated bytes end that trust. */
	if (stream->in.received >= be64toh(stream->proof.tcp_bytes))
		stream->in.trusts_copies = false;
}

/* If either end lacks the memory, the direction just stays narrow. */
static void follow_widening(struct link *link, uint32_t header, unsigned slot)
{
	struct stream *stream = link->connection->stream;
	struct slots *slots = link->connection->slots;

	if ((header & MESSAGE_ASKS_WIDE) && !link->wide_slots_mr)
		link->wide_slots_mr = register_wide(link, slots->wide, sizeof(slots->wide),
						    IBV_ACCESS_LOCAL_WRITE);
	if (slot < SLOTS && !--link->narrow_receives && link->wide_slots_mr)
		link->owed_flags |= MESSAGE_GRANTS_WIDE;
	if ((header & MESSAGE_GRANTS_WIDE) && !link->wide_ring_mr) {
		link->wide_ring_mr = register_wide(link, stream->wide_ring, WIDE_RING_BYTES, 0);
		if (link->wide_ring_mr)
			outbox_widen(stream);
	}
}

/* Returns the poll events that the message brings. */
static int take_message(struct link *link, const struct ibv_wc *completion)
{
	struct connection *connection = link->connection;
	struct stream *stream = connection->stream;
	uint32_t header = be32toh(completion->imm_data);
	unsigned slot = completion->wr_id & ID_SEND;
	const char *payload = slot_bytes(connection->slots, slot);
	slot_set free_now = (slot_set)1 << slot;
	int events = 0;

	if (!(completion->wc_flags & IBV_WC_WITH_IMM) ||
	    !is_legal(link, header, payload, completion->byte_len)) {
		break_locked(link, EPROTO, 0);
		return 0;
	}
	if (link->awaits_proof) {
		take_proof(link, payload);
		header = 0;
	} else if (completion->byte_len) {
		free_now = inbox_add(stream, connection->slots, slot, completion->byte_len);
		events = POLLIN;
		stream->in.trusts_copies = false;
		connection->silence_deadline = 0;
		connection->probed = false;
	}
	follow_widening(link, header, slot);
	repost(link, free_now);
	link->owed_credits += free_now && completion->byte_len;
	link->credits += header >> MESSAGE_CREDITS_SHIFT & MESSAGE_CREDITS_MASK;
	if (header & MESSAGE_CONSUMED_MASK) {
		outbox_release(stream, stream->out.released + (header & MESSAGE_CONSUMED_MASK));
		stream->out.stalled = false;
		connection->stall_deadline = 0;
	}
	if (header & MESSAGE_FIN) {
		stream->in.finished = true;
		events = EVERY_EVENT;
	}
	return events;
}

static void take_error(struct link *link, enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_WR_FLUSH_ERR:
		if (!link->broken)
			break_locked(link, ECONNABORTED, EXPLANATION_GRACE);
		break;
	case IBV_WC_RETRY_EXC_ERR:
	case IBV_WC_RNR_RETRY_EXC_ERR:
	case IBV_WC_RESP_TIMEOUT_ERR:
		/* If the peer is known to have gone, the anchor or the watch will say how. */
		if (link->connection->disconnected || link->connection->anchor_lost)
			link->broken = true;
		else
			break_locked(link, ETIMEDOUT, 0);
		break;
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_ACCESS_ERR:
	case IBV_WC_REM_OP_ERR:
	case IBV_WC_REM_ABORT_ERR:
		break_locked(link, ECONNRESET, 0);
		break;
	default:
		break_locked(link, ECONNABORTED, 0);
	}
}

static int complete(struct link *link, const struct ibv_wc *completion)
{
	enum phase phase = link->connection->stream->phase;
	bool is_send = (completion->wr_id & ID_SEND) == ID_SEND;

	link->completions += is_send;
	if (completion->status != IBV_WC_SUCCESS)
		take_error(link, completion->status);
	else if (!is_send && phase == PHASE_RDMA)
		return take_message(link, completion);
	else if (!is_send && phase < PHASE_RDMA)
		break_locked(link, EPROTO, 0);
	return 0;
}

void links_complete(const struct ibv_wc *completions, int count)
{
	for (int i = 0; i < count;) {
		struct link *link = link_of(&completions[i]);
		struct connection *connection = link->connection;
		int events = 0;

		if (connection->link != link) {
			i++;
			continue;
		}
		connection_lock(connection);
		for (; i < count && link_of(&completions[i]) == link; i++)
			events |= complete(link, &completions[i]);
		if (events)
			connection_notify(connection, events);
		connection_advance(connection);
		connection_unlock(connection);
	}
}
