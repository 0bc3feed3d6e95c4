/* Scatter and gather lists, in terms of the owner's memory callbacks. */
#include "transport/internal.h"

/* The next piece of a list, from `*offset` on. It moves `*sge` and `*offset` past the piece. */
static struct memory_ref next_piece(const struct ibv_sge **sge, uint64_t *offset, uint32_t most,
				    unsigned int access)
{
	for (; *offset >= (*sge)->length; ++*sge)
		*offset -= (*sge)->length;

	struct memory_ref ref = {
		.address = (*sge)->addr + *offset,
		.length = smaller((*sge)->length - *offset, most),
		.key = (*sge)->lkey,
		.access = access,
	};

	*offset += ref.length;
	return ref;
}

bool buffers_check(struct transport *transport, const struct send_wqe *wqe)
{
	if (wqe->flags & IBV_SEND_INLINE)
		return true;
	for (const struct ibv_sge *sge = wqe->sge; sge < wqe->sge + wqe->num_sge; sge++) {
		struct memory_ref ref = { .address = sge->addr,
					  .length = sge->length,
					  .key = sge->lkey };

		if (ref.length && ops(transport)->check(transport, &ref))
			return false;
	}
	return true;
}

const uint8_t *buffers_gather(struct transport *transport, const struct send_wqe *wqe,
			      uint64_t offset, uint32_t length)
{
	const struct ibv_sge *sge = wqe->sge;
	uint8_t *scratch = transport->shared->scratch;

	if (wqe->flags & IBV_SEND_INLINE)
		return wqe->data + offset;
	for (uint32_t done = 0; done < length;) {
		struct memory_ref ref = next_piece(&sge, &offset, length - done, 0);

		if (ops(transport)->read(transport, &ref, scratch + done))
			return NULL;
		done += ref.length;
	}
	return scratch;
}

static void land_staged(struct transport *transport, bool ends_write)
{
	struct staging *staging = &transport->staging;

	if (staging->pending && ops(transport)->flush(transport, ends_write))
		staging->failed[staging->writer] = true;
	staging->pending = false;
}

bool buffers_write(struct transport *transport, enum half half, const struct memory_ref *ref,
		   const void *from)
{
	struct staging *staging = &transport->staging;

	if (staging->writer != half)
		land_staged(transport, false);
	staging->writer = half;
	staging->pending = true;
	return !ops(transport)->write(transport, ref, from);
}

bool buffers_scatter(struct transport *transport, enum half half, const struct ibv_sge *sge,
		     uint64_t offset, const void *from, uint32_t length)
{
	for (uint32_t done = 0; done < length;) {
		struct memory_ref ref =
			next_piece(&sge, &offset, length - done, IBV_ACCESS_LOCAL_WRITE);

		ref.receive = half == HALF_RESPONDER;
		if (!buffers_write(transport, half, &ref, (const uint8_t *)from + done))
			return false;
		done += ref.length;
	}
	return true;
}

bool buffers_flush(struct transport *transport, enum half half, bool ends_write)
{
	struct staging *staging = &transport->staging;

	if (staging->writer == half)
		land_staged(transport, ends_write);

	bool failed = staging->failed[half];

	staging->failed[half] = false;
	return !failed;
}
