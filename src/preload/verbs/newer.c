/* Verbs up to rdma-core 65 that the oldest headers we build with do not have. */
#include <stdlib.h>

#include "preload/verbs/buffers.h"
#include "preload/verbs/mr.h"

/* Newer headers declare these with types of their own, so only the linker sees the real name. */
#define NEWER_VERB(type, name, ...)                                                                \
	EXPORT type newer_##name(__VA_ARGS__) __asm__(#name);                                      \
	type newer_##name(__VA_ARGS__)

/* What programs know as the opaque struct ibv_buf. */
struct buffer {
	void *address;
	size_t size;
	struct ibv_pd *pd;
};

/* struct ibv_mr_init_attr. A member may be read only if its bit is in the mask. */
struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *address;
	int fd;
	uint64_t fd_offset;
	void *dma_handle;
	const struct buffer *buffer;
};

enum {
	MR_INIT_IOVA = 1 << 0,
	MR_INIT_ADDRESS = 1 << 1,
	MR_INIT_FD = 1 << 2,
	MR_INIT_FD_OFFSET = 1 << 3,
	MR_INIT_BUFFER = 1 << 5,
};

NEWER_VERB(void *, ibv_alloc_buf, struct ibv_pd *pd, size_t size, struct buffer **result)
{
	struct buffer *buffer = malloc(sizeof(*buffer));

	if (!buffer)
		return NULL;
	*buffer = (struct buffer){ buffer_new(size), size, pd };
	if (!buffer->address)
		return fail_with(errno, buffer);
	*result = buffer;
	return buffer->address;
}

NEWER_VERB(void, ibv_free_buf, struct buffer *buffer)
{
	buffer_free(buffer->address, buffer->size);
	free(buffer);
}

/* A buffer is ordinary memory, and no dma-buf. */
NEWER_VERB(int, ibv_export_buf_dmabuf_fd, struct buffer *buffer)
{
	errno = ENODATA;
	return -1;
}

/* Why the region cannot be made in the buffer that it names, or NULL. */
static const char *buffer_objection(const struct ibv_pd *pd, const struct mr_init_attr *attr)
{
	const struct buffer *buffer = attr->buffer;

	if (!(attr->comp_mask & MR_INIT_ADDRESS) ||
	    attr->comp_mask & (MR_INIT_FD | MR_INIT_FD_OFFSET))
		return "a region in a buffer needs an address, and takes no descriptor";
	if (buffer->pd != pd)
		return "the buffer was allocated from another PD";

	/* An address before the buffer gives a huge offset. */
	size_t offset = (uintptr_t)attr->address - (uintptr_t)buffer->address;

	if (offset > buffer->size || attr->length > buffer->size - offset)
		return "the range does not lie within the buffer";
	return NULL;
}

static struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, const struct mr_init_attr *attr,
				const char *verb, uintptr_t site)
{
	struct process *process = pd_ready(pd_of(pd), verb, site);
	const char *objection =
		attr->comp_mask & MR_INIT_BUFFER ? buffer_objection(pd, attr) : NULL;

	if (!process)
		return NULL;
	if (objection)
		return fail_with(refuse(process, verb, site, EINVAL, "%s", objection), NULL);
	if (attr->comp_mask & ~(uint64_t)(MR_INIT_IOVA | MR_INIT_ADDRESS | MR_INIT_BUFFER))
		return fail_with(EOPNOTSUPP, NULL);
	if (!(attr->comp_mask & MR_INIT_ADDRESS))
		return fail_with(EINVAL, NULL);

	uint64_t iova = attr->comp_mask & MR_INIT_IOVA ? attr->iova : (uintptr_t)attr->address;

	return mr_register_memory(pd, attr->address, attr->length, iova, attr->access, site);
}

NEWER_VERB(struct ibv_mr *, ibv_reg_mr_ex, struct ibv_pd *pd, const struct mr_init_attr *attr)
{
	return reg_mr_ex(pd, attr, "ibv_reg_mr_ex", CALL_SITE);
}

NEWER_VERB(struct ibv_mr *, ibv_reg_buf_mr, struct ibv_pd *pd, struct buffer *buffer, void *address,
	   size_t length, int access)
{
	struct mr_init_attr attr = { .length = length,
				     .access = access,
				     .comp_mask = MR_INIT_ADDRESS | MR_INIT_BUFFER,
				     .address = address,
				     .buffer = buffer };

	return reg_mr_ex(pd, &attr, "ibv_reg_buf_mr", CALL_SITE);
}

/* The device lacks what follows. The other verbs on DMA handles and counters need one first. */
NEWER_VERB(void *, ibv_alloc_dmah, struct ibv_context *context, void *attr)
{
	return fail_with(EOPNOTSUPP, NULL);
}

NEWER_VERB(void *, ibv_create_comp_cntr, struct ibv_context *context, void *attr)
{
	return fail_with(EOPNOTSUPP, NULL);
}

NEWER_VERB(int, _ibv_query_comp_cntr_caps, struct ibv_context *context, void *caps, size_t size)
{
	return verb_result(EOPNOTSUPP);
}

NEWER_VERB(int, ibv_dm_export_dmabuf_fd, struct ibv_dm *dm)
{
	errno = EOPNOTSUPP;
	return -1;
}
