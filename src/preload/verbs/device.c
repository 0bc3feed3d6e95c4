/* The device list, and opening and closing the device. */
#include <dlfcn.h>
#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "preload/verbs/context.h"
#include "preload/verbs/own_memory.h"

/* Providers and the stock library read their own fields behind an ibv_device. */
static struct {
	struct ibv_device ibv;
	uint8_t zeros[256];
} device = { {
	.node_type = IBV_NODE_CA,
	.transport_type = IBV_TRANSPORT_IB,
	.name = DEVICE_NAME,
	.dev_name = "uverbs0",
	.dev_path = "/sys/class/infiniband_verbs/uverbs0",
	.ibdev_path = "/sys/class/infiniband/" DEVICE_NAME,
} };

static bool device_is_removed(void)
{
	char mark[PATH_MAX];
	int saved = errno;

	snprintf(mark, sizeof(mark), "%s/" FABRIC_REMOVED_PREFIX "%s", session_directory(),
		 session_get()->host.name);

	bool removed = !access(mark, F_OK);

	errno = saved;
	return removed;
}

EXPORT struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list;

	if (count)
		*count = 0;
	if (!session_get())
		return NULL;
	list = calloc(2, sizeof(struct ibv_device *));
	if (!list)
		return NULL;
	if (device_is_removed())
		return list;
	list[0] = &device.ibv;
	if (count)
		*count = 1;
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

/* With an index, programs would ask the kernel's netlink about the device. */
EXPORT int ibv_get_device_index(struct ibv_device *ibv)
{
	return -1;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *ibv)
{
	struct session *session = session_get();

	return session ? htobe64(session->host.guid) : 0;
}

/*
 * A verb newer than this library runs the stock code, which follows `priv` to a table of
 * operations. In a context made by the stock library itself, each gives EOPNOTSUPP.
 */
static void borrow_missing_verbs(struct context *context)
{
	enum {
		STOCK_CONTEXT_ROOM = 4096
	};
	void *library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
	void *(*make)(struct ibv_device *, int, size_t, void *, uint32_t);
	void **words;

	if (!library)
		return;
	*(void **)&make = dlsym(library, "_verbs_init_and_alloc_context");
	words = make ? make(&device.ibv, -1, STOCK_CONTEXT_ROOM, NULL, 0) : NULL;
	dlclose(library);
	if (!words)
		return;
	/* Its verbs_context grows at the front; the ibv_context in it starts with the device. */
	for (size_t i = 0; i < STOCK_CONTEXT_ROOM / sizeof(*words) && !context->verbs.priv; i++)
		if (words[i] == &device.ibv)
			context->verbs.priv = context_of((void *)&words[i])->verbs.priv;
	context->stock = words;
}

static void init_context(struct context *context, int async_fd)
{
	struct verbs_context *verbs = &context->verbs;

	event_socket_init(&context->async, async_fd);
	verbs->sz = sizeof(*verbs);
	verbs->context = (struct ibv_context){
		.device = &device.ibv,
		/* Programs dup() it and pass it around, but nothing is done through it. */
		.cmd_fd = open("/dev/null", O_RDWR | O_CLOEXEC),
		.async_fd = async_fd,
		.num_comp_vectors = COMPLETION_VECTORS,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	set_query_ops(verbs);
	set_domain_ops(verbs);
	set_mr_ops(verbs);
	set_device_memory_ops(verbs);
	set_cq_ops(verbs);
	set_poll_ops(verbs);
	set_srq_ops(verbs);
	set_qp_ops(verbs);
	set_send_ops(verbs);
	set_receive_ops(verbs);
	borrow_missing_verbs(context);
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *ibv)
{
	struct process *process = process_get();
	struct context *context = process ? calloc(1, sizeof(*context)) : NULL;
	struct call call;
	int error;

	if (!context)
		return NULL;
	call_init(&call, VERBS_OPEN, NO_HANDLE, CALL_SITE);
	error = call_create(process, &call, &context->object);
	if (error)
		return fail_with(error, context);
	own_memory_prepare(process);
	init_context(context, call.fd);
	return &context->verbs.context;
}

struct process *context_ready(struct context *context)
{
	struct process *process = context->object.process;
	struct call call;
	int error = 0;

	if (!process_inherited(process))
		return process;
	process = process_get();
	if (!process)
		return NULL;
	own_memory_prepare(process);
	call_init(&call, VERBS_OPEN, NO_HANDLE, 0);
	pthread_mutex_lock(&process->lock);
	if (context->object.process != process) {
		error = call_create(process, &call, &context->object);
		if (!error)
			event_socket_replace(&context->async, call.fd);
	}
	pthread_mutex_unlock(&process->lock);
	return error ? fail_with(error, NULL) : process;
}

EXPORT int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = context_of(ibv);

	if (!process_inherited(context->object.process)) {
		if (verb_result(object_destroy(&context->object, CALL_SITE)))
			return -1;
		context_forget_queues(context);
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
