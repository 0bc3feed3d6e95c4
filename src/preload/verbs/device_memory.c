#include "preload/verbs/device_memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "preload/verbs/buffers.h"
#include "preload/verbs/mr.h"

struct dm {
	struct ibv_dm ibv;
	struct object object;
	uint8_t *bytes;
	size_t length;
};

static bool covers(const struct dm *dm, uint64_t offset, size_t length)
{
	return length <= dm->length && offset <= dm->length - length;
}

/* Adapters copy in words of 4 bytes. */
static int check_copy(const struct dm *dm, uint64_t offset, size_t length, uintptr_t site)
{
	if (!covers(dm, offset, length))
		return refuse(dm->object.process, "a copy of device memory", site, EFAULT,
			      "%zu bytes at offset %zu do not fit in its %zu", length,
			      (size_t)offset, (size_t)dm->length);
	if ((offset | length) % 4)
		return refuse(dm->object.process, "a copy of device memory", site, EINVAL,
			      "the offset (%zu) and the length (%zu) must be multiples of 4",
			      (size_t)offset, length);
	return 0;
}

static int copy_to(struct ibv_dm *ibv, uint64_t offset, const void *from, size_t length)
{
	struct dm *dm = (struct dm *)ibv;

	if (check_copy(dm, offset, length, CALL_SITE))
		return errno;
	/* As on an adapter, a peer that finds these bytes finds those of earlier copies too. */
	atomic_thread_fence(memory_order_release);
	memcpy(dm->bytes + offset, from, length);
	return 0;
}

static int copy_from(void *to, struct ibv_dm *ibv, uint64_t offset, size_t length)
{
	struct dm *dm = (struct dm *)ibv;

	if (check_copy(dm, offset, length, CALL_SITE))
		return errno;
	memcpy(to, dm->bytes + offset, length);
	/* As on an adapter, a program that has found a WRITE's last bytes finds the rest too. */
	atomic_thread_fence(memory_order_acquire);
	return 0;
}

static struct ibv_dm *alloc_dm(struct ibv_context *ibv, struct ibv_alloc_dm_attr *attr)
{
	struct context *context = context_of(ibv);
	struct process *process = context_ready(context);
	struct call call;
	struct dm *dm;
	int error;

	if (!process)
		return NULL;
	if (attr->comp_mask || !attr->length)
		return fail_with(refuse(process, "ibv_alloc_dm", CALL_SITE, EINVAL,
					"comp_mask is set, or the length is 0"),
				 NULL);
	dm = calloc(1, sizeof(*dm));
	if (!dm)
		return NULL;
	call_init(&call, VERBS_ALLOC_DM, context->object.id, CALL_SITE);
	call.request.dm_length = attr->length;
	error = call_create(process, &call, &dm->object);
	if (error)
		return fail_with(error, dm);
	dm->bytes = buffer_new(attr->length);
	if (!dm->bytes) {
		object_destroy(&dm->object, CALL_SITE);
		return fail_with(ENOMEM, dm);
	}
#ifdef VERBS_LACK_DM_HANDLE
	dm->ibv = (struct ibv_dm){ ibv, copy_to, copy_from };
	object_publish(&dm->object, ibv);
#else
	dm->ibv = (struct ibv_dm){ ibv, copy_to, copy_from, IBV_DM_MASK_HANDLE,
				   object_publish(&dm->object, ibv) };
#endif
	dm->length = attr->length;
	return &dm->ibv;
}

static int check_intact(const struct dm *dm, const char *verb, uintptr_t site)
{
#ifdef VERBS_LACK_DM_HANDLE
	return object_check(&dm->object, dm->ibv.context, dm->object.given.handle, verb, site);
#else
	return OBJECT_CHECK(&dm->object, &dm->ibv, verb, site);
#endif
}

static int free_dm(struct ibv_dm *ibv)
{
	struct dm *dm = (struct dm *)ibv;
	int error = check_intact(dm, "ibv_free_dm", CALL_SITE);

	if (!error)
		error = object_destroy(&dm->object, CALL_SITE);
	if (error)
		return verb_result(error);
	buffer_free(dm->bytes, dm->length);
	free(dm);
	return 0;
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *ibv, uint64_t offset,
				size_t length, unsigned int access)
{
	struct dm *dm = (struct dm *)ibv;
	struct key_grant grant = {
		.flags = access,
		.length = length,
		.address = (uintptr_t)dm->bytes + offset,
	};

	if (check_intact(dm, "ibv_reg_dm_mr", CALL_SITE))
		return NULL;
	if (!(access & IBV_ACCESS_ZERO_BASED) || (access & IBV_ACCESS_ON_DEMAND) ||
	    !covers(dm, offset, length))
		return fail_with(EINVAL, NULL);
	return mr_register(pd_of(pd), grant, dm->object.id, CALL_SITE);
}

void set_device_memory_ops(struct verbs_context *verbs)
{
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
}
