#include "sockets/stream.h"

#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

static_assert(2 * SLOTS <= 64 && DATA_SLOTS <= MESSAGE_CREDITS_MASK, "slots must fit their fields");
static_assert(WIDE_RING_BYTES <= MESSAGE_CONSUMED_MASK, "a whole ring must fit in one report");

enum {
	SPARE_STREAMS = 64
};

/* Mapping and unmapping one takes a good part of a short connection's time. */
static struct stream *spares[SPARE_STREAMS];
static unsigned spare_count;

static struct stream *find_memory(void)
{
	struct stream *stream;

	if (spare_count)
		return memset(spares[--spare_count], 0, offsetof(struct stream, ring));
	stream = mmap(NULL, sizeof(*stream), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (stream == MAP_FAILED)
		return NULL;
	madvise(stream, sizeof(*stream), MADV_DONTDUMP);
	return stream;
}

struct stream *stream_create(enum phase phase)
{
	struct stream *stream = find_memory();
	pthread_mutexattr_t shared;

	if (!stream)
		return NULL;
	pthread_mutexattr_init(&shared);
	pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&stream->lock, &shared);
	stream->phase = phase;
	stream->holders = 1;
	return stream;
}

void stream_destroy(struct stream *stream)
{
	if (!stream)
		return;
	if (!stream->forked && !stream->has_used_buffers && spare_count < SPARE_STREAMS)
		spares[spare_count++] = stream;
	else
		munmap(stream, sizeof(*stream));
}

/* The parent goes on using its spares. */
void streams_after_fork(void)
{
	while (spare_count)
		munmap(spares[--spare_count], sizeof(struct stream));
}

void stream_share(struct stream *stream, const struct slots *slots)
{
	const struct inbox *in = &stream->in;

	for (unsigned i = 0; i < in->count && !stream->forked; i++) {
		unsigned at = (in->first + i) % SLOTS, slot = in->held[at].slot;

		memcpy(slot_bytes(&stream->mirror, slot), slot_bytes(slots, slot),
		       in->held[at].length);
	}
	stream->forked = true;
	stream->holders++;
}

struct slots *slots_create(void)
{
	struct slots *slots = mmap(NULL, sizeof(*slots), PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (slots == MAP_FAILED)
		return NULL;
	/* Or a write after a fork could move them from under the adapter. */
	madvise(slots, sizeof(*slots), MADV_DONTFORK);
	return slots;
}

void slots_destroy(struct slots *slots)
{
	if (slots)
		munmap(slots, sizeof(*slots));
}

static void gather_into(char *buffer, size_t size, uint64_t position, struct cursor *from,
			size_t length)
{
	size_t before_wrap = MIN(length, size - position % size);

	cursor_gather(from, buffer + position % size, before_wrap);
	cursor_gather(from, buffer, length - before_wrap);
}

static char *ring_of(struct stream *stream)
{
	return stream->out.is_wide ? stream->wide_ring : stream->ring;
}

static size_t fill_ring(struct stream *stream, struct cursor *from, size_t length)
{
	struct outbox *out = &stream->out;

	length = MIN(length, out->released + ring_size(out) - out->ring_end);
	gather_into(ring_of(stream), ring_size(out), out->ring_end, from, length);
	out->ring_end += length;
	return length;
}

/* While anything is spilt the ring is full, so the order is kept. */
void outbox_write(struct stream *stream, struct cursor *from, size_t length)
{
	size_t in_ring = fill_ring(stream, from, length);

	gather_into(stream->spill, SPILL_BYTES, stream->out.written + in_ring, from,
		    length - in_ring);
	stream->out.written += length;
	stream->has_used_buffers = true;
}

void outbox_pass(struct stream *stream, struct cursor *from, size_t length)
{
	struct outbox *out = &stream->out;

	cursor_skip(from, length);
	out->released = out->ring_end = out->written += length;
}

static void free_pages(char spill[SPILL_BYTES])
{
	size_t page = getpagesize(), to_page = -(uintptr_t)spill % page;

	madvise(spill + to_page, (SPILL_BYTES - to_page) / page * page, MADV_REMOVE);
}

void outbox_release(struct stream *stream, uint64_t position)
{
	struct outbox *out = &stream->out;
	bool has_spilt = out->ring_end < out->written;

	out->released = MAX(out->released, position);
	out->ring_end = MAX(out->ring_end, position);
	while (out->ring_end < MIN(out->written, out->released + ring_size(out))) {
		struct iovec run = outbox_run(stream, out->ring_end);

		fill_ring(stream, &(struct cursor){ &run, 0, run.iov_len }, run.iov_len);
	}
	if (has_spilt && out->ring_end == out->written)
		free_pages(stream->spill);
}

void outbox_widen(struct stream *stream)
{
	struct outbox *out = &stream->out;

	for (uint64_t at = out->released; at < out->ring_end;) {
		struct iovec run = outbox_run(stream, at);

		gather_into(stream->wide_ring, WIDE_RING_BYTES, at,
			    &(struct cursor){ &run, 0, run.iov_len }, run.iov_len);
		at += run.iov_len;
	}
	out->is_wide = true;
	/* That makes room for what is spilt. */
	outbox_release(stream, out->released);
}

struct iovec outbox_run(struct stream *stream, uint64_t position)
{
	const struct outbox *out = &stream->out;
	size_t at = position % ring_size(out);

	if (position < out->ring_end)
		return (struct iovec){ ring_of(stream) + at,
				       MIN(out->ring_end - position, ring_size(out) - at) };
	at = position % SPILL_BYTES;
	return (struct iovec){ stream->spill + at, MIN(out->written - position, SPILL_BYTES - at) };
}

slot_set inbox_add(struct stream *stream, struct slots *slots, unsigned slot, size_t length)
{
	struct inbox *in = &stream->in;
	unsigned last = (in->first + in->count + SLOTS - 1) % SLOTS;
	unsigned next = (last + 1) % SLOTS;
	const char *bytes = slot_bytes(slots, slot);

	in->received += length;
	/* The program may have read all of it from a copy, or its start. */
	if (in->received <= in->consumed)
		return (slot_set)1 << slot;
	if (!in->count)
		in->offset = in->consumed - (in->received - length);
	/* Otherwise a few tiny messages would close the window on a reader that waits for more. */
	if (in->count && in->held[last].length + length <= SLOT_BYTES) {
		unsigned into = in->held[last].slot, at = in->held[last].length;

		memcpy(slot_bytes(slots, into) + at, bytes, length);
		if (stream->forked)
			memcpy(slot_bytes(&stream->mirror, into) + at, bytes, length);
		in->held[last].length += length;
		return (slot_set)1 << slot;
	}
	if (stream->forked)
		memcpy(slot_bytes(&stream->mirror, slot), bytes, length);
	in->held[next].slot = slot;
	in->held[next].length = length;
	in->count++;
	return 0;
}

size_t inbox_peek(const struct stream *stream, const struct slots *slots, struct cursor *to)
{
	const struct inbox *in = &stream->in;
	size_t offset = in->offset, done = 0;

	for (unsigned i = 0; i < in->count && to->left; i++, offset = 0) {
		unsigned at = (in->first + i) % SLOTS;
		size_t length = MIN(to->left, in->held[at].length - offset);

		cursor_scatter(to, slot_bytes(slots, in->held[at].slot) + offset, length);
		done += length;
	}
	return done;
}

slot_set inbox_consume(struct stream *stream, size_t length)
{
	struct inbox *in = &stream->in;
	slot_set emptied = 0;

	in->consumed += length;
	in->offset += length;
	while (in->count && in->offset >= in->held[in->first].length) {
		in->offset -= in->held[in->first].length;
		emptied |= (slot_set)1 << in->held[in->first].slot;
		in->first = (in->first + 1) % SLOTS;
		in->count--;
	}
	return emptied;
}

size_t inbox_length(const struct stream *stream)
{
	const struct inbox *in = &stream->in;

	return in->count ? in->received - in->consumed : 0;
}

void inbox_drop(struct stream *stream)
{
	stream->in.received = stream->in.copied = stream->in.consumed;
	stream->in.count = 0;
	stream->in.offset = 0;
	stream->in.finished = false;
}

bool inbox_add_copy(struct stream *stream, const char *bytes, size_t length)
{
	struct inbox *in = &stream->in;
	uint64_t start = MAX(in->tcp_at, in->consumed), end = in->tcp_at + length;
	struct iovec run = { (char *)bytes, length };

	if (!length)
		return true;
	if (end > in->copy_end || end > in->consumed + SPILL_BYTES)
		return false;
	if (start < end) {
		gather_into(stream->copies, SPILL_BYTES, start,
			    &(struct cursor){ &run, start - in->tcp_at, end - start }, end - start);
		in->holds_copies = stream->has_used_buffers = true;
	}
	in->tcp_at = end;
	in->copied = MAX(in->copied, end);
	return true;
}

size_t inbox_copy_length(const struct stream *stream)
{
	const struct inbox *in = &stream->in;

	return in->trusts_copies && in->copied > in->consumed ? in->copied - in->consumed : 0;
}

void inbox_peek_copy(const struct stream *stream, struct cursor *to, size_t length)
{
	size_t at = stream->in.consumed % SPILL_BYTES, before_wrap = MIN(length, SPILL_BYTES - at);

	cursor_scatter(to, stream->copies + at, before_wrap);
	cursor_scatter(to, stream->copies, length - before_wrap);
}

void inbox_trim(struct stream *stream)
{
	if (!stream->in.holds_copies || stream->in.copied > stream->in.consumed)
		return;
	stream->in.holds_copies = false;
	free_pages(stream->copies);
}
