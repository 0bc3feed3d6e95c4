#include "preload/verbs/context.h"

#include <string.h>
#include <unistd.h>

#include "preload/verbs/own_memory.h"

int context_open(struct process *process, struct context *context, uintptr_t site, int *async_fd)
{
	struct object made;
	struct call call;
	int error;

	call_init(&call, VERBS_OPEN, NO_OBJECT, site);
	call.request.device = listing_of(context->verbs.context.device)->position;
	error = call_create(process, &call, &made);
	if (error == EMFILE && call.reply.object_id)
		process_tell_shortage("no descriptor is left", error);
	if (error)
		return error;
	error = keys_map(process, call.reply.open.keys, &context->keys);
	if (error) {
		if (error != EIO)
			process_tell_shortage("its shared memory cannot be mapped", error);
		object_destroy(&made, 0);
		close(call.fd);
		return error;
	}
	memset(context->answers, 0, sizeof(context->answers));
	memset(&context->leases, 0, sizeof(context->leases));
	context->object.id = made.id;
	context->object.process = process;
	*async_fd = call.fd;
	return 0;
}

struct process *context_ready(struct context *context)
{
	struct process *process = context->object.process;
	int async_fd, error = 0;

	if (!process_inherited(process))
		return process;
	process = process_get();
	if (!process)
		return NULL;
	own_memory_prepare(process);
	pthread_mutex_lock(&process->lock);
	if (context->object.process != process) {
		error = context_open(process, context, 0, &async_fd);
		if (!error)
			descriptor_move_onto(async_fd, context->async.fd);
	}
	pthread_mutex_unlock(&process->lock);
	return error ? fail_with(error, NULL) : process;
}
