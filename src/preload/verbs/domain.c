#include "preload/verbs/domain.h"

#include <fcntl.h>
#include <stdlib.h>

static int make_pd(struct pd *pd, uintptr_t site)
{
	struct context *context = context_of(pd->ibv.context);
	struct process *process = pd->base ? pd_ready(pd->base, "ibv_alloc_parent_domain", site)
					   : context_ready(context);
	struct call call;
	int error = 0;

	if (!process)
		return errno;
	call_init(&call, VERBS_ALLOC_PD, pd->base ? pd->base->object.id : context->object.id, site);
	pthread_mutex_lock(&process->lock);
	if (pd->object.process != process) {
		free(pd->good_addresses);
		pd->good_addresses = NULL;
		pd->keys = pd->base ? pd->base->keys : context->keys;
		error = call_create(process, &call, &pd->object);
		pd->number = call.reply.pd;
	}
	pthread_mutex_unlock(&process->lock);
	return error;
}

static int pd_check(const struct pd *pd, const char *verb, uintptr_t site)
{
	return object_check_intact(&pd->object, pd->ibv.context, pd->ibv.handle, verb, site);
}

struct process *pd_ready(struct pd *pd, const char *verb, uintptr_t site)
{
	int error = pd_check(pd, verb, site);

	if (!error && process_inherited(pd->object.process))
		error = make_pd(pd, 0);
	return error ? fail_with(error, NULL) : pd->object.process;
}

static struct ibv_pd *alloc_pd(struct ibv_context *context, struct pd *base, struct td *td,
			       uintptr_t site)
{
	struct pd *pd = calloc(1, sizeof(*pd));
	int error;

	if (!pd)
		return NULL;
	*pd = (struct pd){ .ibv.context = context, .base = base, .td = td };
	error = make_pd(pd, site);
	if (error)
		return fail_with(error, pd);
	pd->ibv.handle = object_publish(&pd->object, context);
	if (td)
		td->users++;
	return &pd->ibv;
}

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return alloc_pd(context, NULL, NULL, CALL_SITE);
}

/* Queues lie in shared memory, so the program's allocators are never called. */
static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	enum {
		/* Newer than our headers. It only permits, and weft can reach any memory. */
		ALLOW_CC_UNPROTECTED_ALLOC = 1 << 2,
		KNOWN = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT | ALLOW_CC_UNPROTECTED_ALLOC,
	};

	if (!attr->pd || (attr->comp_mask & ~KNOWN))
		return fail_with(EINVAL, NULL);
	return alloc_pd(context, pd_of(attr->pd), (struct td *)attr->td, CALL_SITE);
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *ibv)
{
	struct pd *pd = pd_of(ibv);
	int error = pd_check(pd, "ibv_dealloc_pd", CALL_SITE);

	if (!error && !process_inherited(pd->object.process))
		error = object_destroy(&pd->object, CALL_SITE);
	if (error)
		return verb_result(error);
	if (pd->td)
		pd->td->users--;
	free(pd->good_addresses);
	free(pd);
	return 0;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct td *td;

	if (attr->comp_mask)
		return fail_with(EINVAL, NULL);
	td = calloc(1, sizeof(*td));
	if (!td)
		return NULL;
	td->ibv.context = context;
	return &td->ibv;
}

static int dealloc_td(struct ibv_td *td)
{
	if (((struct td *)td)->users)
		return verb_result(EBUSY);
	free(td);
	return 0;
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *ibv, struct ibv_xrcd_init_attr *attr)
{
	const uint32_t needed = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
	struct context *context = context_of(ibv);
	struct process *process = context_ready(context);
	struct xrcd *xrcd;
	struct call call;
	int error;

	if (!process)
		return NULL;
	if (attr->comp_mask != needed)
		return fail_with(refuse(process, "ibv_open_xrcd", CALL_SITE,
					attr->comp_mask & ~needed ? EOPNOTSUPP : EINVAL,
					"comp_mask is 0x%x, and must be FD and OFLAGS",
					attr->comp_mask),
				 NULL);
	if (attr->fd != -1 && fcntl(attr->fd, F_GETFD) < 0)
		return NULL;
	xrcd = calloc(1, sizeof(*xrcd));
	if (!xrcd)
		return NULL;
	call_init(&call, VERBS_OPEN_XRCD, context->object.id, CALL_SITE);
	call.request.xrcd.oflags = attr->oflags;
	call.give = attr->fd != -1 ? &attr->fd : NULL;
	error = call_create(process, &call, &xrcd->object);
	if (error)
		return fail_with(error, xrcd);
	xrcd->ibv.context = ibv;
	object_publish(&xrcd->object, ibv);
	return &xrcd->ibv;
}

/* An XRC domain has no public handle. */
int xrcd_check(struct ibv_xrcd *xrcd, const char *verb, uintptr_t site)
{
	const struct object *object = &xrcd_of(xrcd)->object;

	return object_check(object, xrcd->context, object->given.handle, verb, site);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	int error = xrcd_check(xrcd, "ibv_close_xrcd", CALL_SITE);

	if (!error)
		error = object_destroy(&xrcd_of(xrcd)->object, CALL_SITE);
	if (!error)
		free(xrcd);
	return verb_result(error);
}

void set_domain_ops(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
}
