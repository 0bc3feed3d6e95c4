#include "daemon/adapter/objects/verb.h"

#include <errno.h>
#include <inttypes.h>

#include "daemon/adapter/objects/lease.h"

int verb_refuse(struct verb *verb, int error, const char *format, ...)
{
	g_autofree char *reason = NULL;
	va_list arguments;

	va_start(arguments, format);
	reason = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	TRACE(verb->adapters, verb_refused, verb, error, reason);
	return -error;
}

void *verb_find(const struct verb *verb, uint32_t id, enum object_kind kind)
{
	struct object *object = object_of_kind(verb->owner, id, kind);

	return object && object->context == verb->object->context ? object : NULL;
}

/* QPs count themselves, since an XRC receive QP is no process's object. */
static uint64_t limit_of(const struct profile_limits *limits, enum object_kind kind)
{
	switch (kind) {
	case OBJECT_SRQ:
		return limits->srq;
	case OBJECT_MW:
		return limits->mw;
	case OBJECT_MR:
		return limits->mr;
	case OBJECT_AH:
		return limits->ah;
	case OBJECT_CQ:
		return limits->cq;
	case OBJECT_PD:
		return limits->pd;
	default:
		return UINT64_MAX;
	}
}

int verb_lacks(struct verb *verb, const char *feature)
{
	return verb_refuse(verb, EOPNOTSUPP, "the --profile's adapter has no %s", feature);
}

static void *new_object(struct verb *verb, struct adapter *adapter, enum object_kind kind,
			size_t size)
{
	const struct object_kind_info *info = &object_kinds[kind];
	struct process *owner = verb->owner;
	struct object *object;

	if (adapter->counts[kind] == limit_of(&verb_profile(verb)->limits, kind)) {
		verb_refuse(verb_past_limit(verb), ENOMEM, "the device is at its limit of %u %ss",
			    adapter->counts[kind], info->name);
		return NULL;
	}
	if (!process_has_spare_id(owner)) {
		verb_refuse(verb_past_limit(verb), ENOMEM,
			    "the process is at its limit of %u objects", LIMIT_OBJECTS - 1);
		return NULL;
	}
	object = g_malloc0(size);
	*object = (struct object){
		.kind = kind,
		.owner = owner,
		.context =
			kind == OBJECT_CONTEXT ? (struct context *)object : verb->object->context,
		.adapter = adapter,
		.cookie = verb->request.cookie,
		.site = verb->request.site,
	};
	object_add(object);
	verb->reply.object_id = object->id;
	return object;
}

void *verb_new_object(struct verb *verb, enum object_kind kind, size_t size)
{
	return new_object(verb, verb->object->adapter, kind, size);
}

struct context *verb_new_context(struct verb *verb, struct adapter *adapter)
{
	return new_object(verb, adapter, OBJECT_CONTEXT, sizeof(struct context));
}

struct block *verb_new_block(struct verb *verb, enum block_kind kind, size_t size)
{
	struct block *block = block_new(verb->owner->arena, kind, size);

	if (!block)
		verb_refuse(verb, ENOMEM, "the daemon could not get shared memory: %s",
			    g_strerror(errno));
	return block;
}

/* The errnos are those of ib_umem_get() in Linux. */
int verb_check_pinning(struct verb *verb, uint64_t bytes)
{
	uint64_t pinned, limit;

	if (!host_limits_pinning(verb->client->host))
		return 0;
	for (GList *link = verb->owner->contexts.head; link; link = link->next)
		leases_adopt(((struct object *)link->data)->adapter, link->data);
	pinned = verb->owner->pinned;
	MODULES_WITH(verb->adapters->fabric, module, refuses_pinning)
		if (bytes && module->refuses_pinning(verb->client, pinned + bytes, &limit))
			return verb_refuse(verb, limit ? ENOMEM : EPERM,
					   "it would pin %" PRIu64 " KiB, the process has %" PRIu64
					   " KiB pinned already, and the fault `memlock` holds it "
					   "to %" PRIu64 " KiB (`ulimit -l`)",
					   bytes >> 10, pinned >> 10, limit >> 10);
	return 0;
}
