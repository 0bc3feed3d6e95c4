/* The device list, and opening and closing a device. */
#include <endian.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/symbols.h"
#include "preload/datapath/arm.h"
#include "preload/datapath/poll.h"
#include "preload/datapath/receive.h"
#include "preload/datapath/send.h"
#include "preload/hooks/device_calls.h"
#include "preload/verbs/cq.h"
#include "preload/verbs/device_memory.h"
#include "preload/verbs/mr.h"
#include "preload/verbs/own_memory.h"
#include "preload/verbs/qp.h"
#include "preload/verbs/query.h"
#include "preload/verbs/srq.h"

static void describe(struct device *device)
{
	const struct device_listing *listing = &device->listing;
	struct ibv_device *ibv = &device->ibv;

	ibv->node_type = IBV_NODE_CA;
	ibv->transport_type = IBV_TRANSPORT_IB;
	snprintf(ibv->name, sizeof(ibv->name), "%s", listing->name);
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s",
		 listing->name);
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs%u", listing->position);
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/uverbs%u",
		 listing->position);
}

/* NULL if there is no memory. It takes no lock, which a fork could leave held. */
static struct ibv_device *device_listed_as(const struct device_listing *listing)
{
	static struct device *_Atomic newest;

	for (;;) {
		struct device *known = newest;
		struct device *device;

		for (device = known; device; device = device->older)
			if (device->listing.index == listing->index)
				return &device->ibv;
		device = malloc(sizeof(*device));
		if (!device)
			return NULL;
		*device = (struct device){ .listing = *listing, .older = known };
		describe(device);
		/* Orders the device before its listing, and pairs with the load above. */
		if (!atomic_compare_exchange_strong(&newest, &known, device))
			free(device);
	}
}

EXPORT struct ibv_device **ibv_get_device_list(int *count)
{
	struct device_listing listings[HOST_MAX_PORTS];
	struct ibv_device **list;
	int listed;

	if (count)
		*count = 0;
	if (!session_get())
		return NULL;
	listed = device_list(listings);
	list = calloc(listed + 1, sizeof(struct ibv_device *));
	if (!list)
		return NULL;
	for (int i = 0; i < listed; i++) {
		list[i] = device_listed_as(&listings[i]);
		if (!list[i])
			return fail_with(ENOMEM, list);
	}
	if (count)
		*count = listed;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *ibv)
{
	return ibv->name;
}

EXPORT int ibv_get_device_index(struct ibv_device *ibv)
{
	return listing_of(ibv)->index;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *ibv)
{
	return htobe64(listing_of(ibv)->guid);
}

/* Has a stock library make a context, and keeps that if its table is the longest so far. */
static void borrow_from(const struct link_map *library, struct context *context)
{
	enum {
		STOCK_CONTEXT_ROOM = 4096
	};
	struct ibv_device *device = context->verbs.context.device;
	void *(*make)(struct ibv_device *, int, size_t, void *, uint32_t) =
		lookup_in(library, "_verbs_init_and_alloc_context");
	void **words = make ? make(device, -1, STOCK_CONTEXT_ROOM, NULL, 0) : NULL;
	void *table = NULL;

	/* Its verbs_context grows at the front; the ibv_context in it starts with the device. */
	for (size_t i = 0; words && i < STOCK_CONTEXT_ROOM / sizeof(*words) && !table; i++)
		if (words[i] == device)
			table = context_of((void *)&words[i])->verbs.priv;
	if (malloc_usable_size(table) <= malloc_usable_size(context->verbs.priv)) {
		free(table);
		free(words);
		return;
	}
	free(context->verbs.priv);
	free(context->stock);
	context->verbs.priv = table;
	context->stock = words;
}

/*
 * A verb newer than this library runs the stock code, which follows `priv` to a table of
 * operations. In a context made by the stock library itself, each gives EOPNOTSUPP. That library
 * may have any name, as in a Python wheel, and there may be several: the newest has the longest
 * table, and is the one that can have such a verb.
 *
 * For dl_iterate_phdr(), during which the list of libraries cannot change.
 */
static int borrow_missing_verbs(struct dl_phdr_info *first, size_t size, void *context)
{
	for (const struct link_map *library = _r_debug.r_map; library; library = library->l_next)
		borrow_from(library, context);
	return 1;
}

/* The verbs that programs reach through the context, each set by the file that has it. */
static void set_ops(struct verbs_context *verbs, const struct profile *profile)
{
	set_query_ops(verbs);
	set_domain_ops(verbs);
	set_mr_ops(verbs);
	set_device_memory_ops(verbs);
	set_cq_ops(verbs);
	set_arm_ops(verbs);
	verbs->context.ops.poll_cq = poller_for(profile).plain;
	set_srq_ops(verbs);
	set_qp_ops(verbs);
	set_send_ops(verbs);
	set_receive_ops(verbs);
}

static void init_context(struct context *context, int async_fd)
{
	struct verbs_context *verbs = &context->verbs;

	event_socket_init(&context->async, async_fd);
	verbs->sz = sizeof(*verbs);
	verbs->context = (struct ibv_context){
		.device = verbs->context.device,
		/* Programs dup() it and pass it around, but nothing is done through it. */
		.cmd_fd = open("/dev/null", O_RDWR | O_CLOEXEC),
		.async_fd = async_fd,
		.num_comp_vectors =
			(int)process_profile(context->object.process)->limits.completion_vectors,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	set_ops(verbs, process_profile(context->object.process));
	dl_iterate_phdr(borrow_missing_verbs, context);
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *ibv)
{
	struct process *process = process_get();
	struct context *context = process ? calloc(1, sizeof(*context)) : NULL;
	int async_fd, error;

	if (!context)
		return NULL;
	context->verbs.context.device = ibv;
	pthread_mutex_lock(&process->lock);
	error = context_open(process, context, CALL_SITE, &async_fd);
	pthread_mutex_unlock(&process->lock);
	if (error)
		return fail_with(error, context);
	own_memory_prepare(process);
	init_context(context, async_fd);
	return &context->verbs.context;
}

EXPORT int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = context_of(ibv);

	if (!process_inherited(context->object.process)) {
		if (verb_result(object_destroy(&context->object, CALL_SITE)))
			return -1;
		context_forget_queues(context);
		leases_unmap(&context->leases, context->object.process);
	}
	event_socket_close(&context->async);
	close(ibv->cmd_fd);
	free(context->verbs.priv);
	free(context->stock);
	free(context);
	return 0;
}

/* Registered memory is reached by its address, so a fork needs no preparation. */
EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}
