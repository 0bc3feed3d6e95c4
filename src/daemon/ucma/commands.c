#include "daemon/ucma/commands.h"

#include "daemon/adapter/objects/adapter.h"
#include "daemon/adapter/trace.h"
#include "daemon/model/clients.h"
#include "daemon/ucma/bind.h"
#include "daemon/ucma/connect.h"
#include "daemon/ucma/disconnect.h"
#include "daemon/ucma/event.h"
#include "daemon/ucma/foresight.h"
#include "daemon/ucma/host.h"
#include "daemon/ucma/id.h"
#include "daemon/ucma/multicast.h"
#include "daemon/ucma/query.h"
#include "daemon/ucma/report.h"
#include "daemon/ucma/resolve.h"
#include "daemon/ucma/route.h"
#include "daemon/ucma/service.h"

/*
 * 0, or the error that a fault gives the call; `name` may be NULL. librdmacm opens its first file
 * only to see whether AF_IB works, and those calls are not the program's.
 */
static int injected_failure(const struct device_call *call, const struct ucma_id *id,
			    const char *name)
{
	if (!name || call->file->first_of_program)
		return 0;
	return client_injected_failure(call->client, id && id->port ? id->port->device : NULL,
				       name);
}

static int create_id(const struct ucma_call *call)
{
	const struct ucma_abi_create_id *command = call->command;
	enum ibv_qp_type qp_type;

	if (command->ps == RDMA_PS_TCP)
		qp_type = IBV_QPT_RC;
	else if (command->ps == RDMA_PS_UDP || command->ps == RDMA_PS_IPOIB)
		qp_type = IBV_QPT_UD;
	else if (command->ps == RDMA_PS_IB)
		qp_type = command->qp_type;
	else
		return -EINVAL;

	struct ucma_id *id = ucma_id_create(call->file, command->ps, qp_type);

	if (!id)
		return -ENOMEM;
	id->uid = command->uid;

	struct ucma_abi_create_id_resp response = { id->number };
	int error = ucma_respond(call, command->response, &response, sizeof(response));

	if (error)
		ucma_id_destroy(id);
	return error;
}

static int destroy_id(const struct ucma_call *call)
{
	const struct ucma_abi_destroy_id *command = call->command;
	struct ucma_abi_destroy_id_resp response = { call->id->events_reported };
	int error = ucma_respond(call, command->response, &response, sizeof(response));

	if (error)
		return error;
	TRACE(call->id->fabric->adapters, cm_id_destroyed, call->device_call->client, call->id->uid,
	      call->id->number, call->id->events_reported);
	ucma_id_destroy(call->id);
	return 0;
}

static int get_event(const struct ucma_call *call)
{
	const struct ucma_abi_get_event *command = call->command;
	struct ucma_event *event = ucma_event_next(call->file);

	if (!event)
		return DEVICE_WAIT;

	int error = injected_failure(call->device_call, event->id, "rdma_get_cm_event")
			    ?: ucma_respond(call, command->response, &event->response,
					    sizeof(event->response));

	if (error)
		return error;
	event->id->events_reported++;
	if (event->group)
		event->group->events_reported++;
	if (event->request) {
		event->request->unannounced = false;
		event->id->backlog++;
	}
	ucma_foresee(call, event);
	ucma_event_remove(event);
	return 0;
}

static int refuse_event(const struct ucma_call *call)
{
	g_autofree char *reason = g_strdup_printf("the channel is at its limit of %d unread events",
						  UCMA_MAX_WRITTEN_EVENTS);

	TRACE(call->id->fabric->adapters, file_refused, call->device_call->client,
	      "rdma_write_cm_event", ENOMEM, reason, true);
	return -ENOMEM;
}

static int write_event(const struct ucma_call *call)
{
	const struct ucma_abi_write_event *command = call->command;

	/* With no uid, librdmacm could not tell whose event it is. */
	if ((command->event != UCMA_EVENT_USER && command->event != UCMA_EVENT_INTERNAL) ||
	    !call->id->uid)
		return -EINVAL;
	if (call->file->events.length >= UCMA_MAX_WRITTEN_EVENTS)
		return refuse_event(call);

	struct ucma_event *event = ucma_event_add(call->id, command->event, (int)command->status);

	memcpy(&event->response.param, &command->argument, sizeof(command->argument));
	return 0;
}

/* The id of a request that is still queued is not yet the program's to name. */
static struct ucma_id *find_id(const struct ucma_file *file, uint32_t number)
{
	struct ucma_id *id =
		g_hash_table_lookup(file->device_file->host->ucma->ids, GUINT_TO_POINTER(number));

	return id && id->file == file && !id->unannounced ? id : NULL;
}

static int migrate_id(const struct ucma_call *call)
{
	const struct ucma_abi_migrate_id *command = call->command;
	struct device_file *old;
	int error = device_file_resolve_fd(call->device_call, command->fd, &old);

	if (error)
		return error;

	struct ucma_id *id = find_id(old->state, command->id);

	if (!id)
		return -ENOENT;

	struct ucma_abi_migrate_resp response = { id->events_reported };

	error = injected_failure(call->device_call, id, "rdma_migrate_id")
			?: ucma_respond(call, command->response, &response, sizeof(response));
	if (!error)
		ucma_id_migrate(id, call->file);
	return error;
}

enum needs {
	NEEDS_NOTHING,
	NEEDS_ANY_ID,
	NEEDS_ID,     /* one whose device has not been removed */
	NEEDS_DEVICE, /* an id that is bound to the device */
};

#define ON_FILE(handler, type)                                                                     \
	{                                                                                          \
		handler, sizeof(struct ucma_abi_##type), NEEDS_NOTHING, 0                          \
	}
#define ON_ID(handler, type, needs)                                                                \
	{                                                                                          \
		handler, sizeof(struct ucma_abi_##type), needs,                                    \
			offsetof(struct ucma_abi_##type, id)                                       \
	}

static const struct command {
	int (*handler)(const struct ucma_call *call);
	size_t size;
	enum needs needs;
	size_t id_offset;
} commands[] = {
	[UCMA_CMD_CREATE_ID] = ON_FILE(create_id, create_id),
	[UCMA_CMD_DESTROY_ID] = ON_ID(destroy_id, destroy_id, NEEDS_ANY_ID),
	[UCMA_CMD_BIND_IP] = ON_ID(ucma_bind_ip, bind_ip, NEEDS_ID),
	[UCMA_CMD_RESOLVE_IP] = ON_ID(ucma_resolve_ip, resolve_ip, NEEDS_ID),
	[UCMA_CMD_RESOLVE_ROUTE] = ON_ID(ucma_resolve_route, resolve_route, NEEDS_DEVICE),
	[UCMA_CMD_QUERY_ROUTE] = ON_ID(ucma_query_route, query, NEEDS_ID),
	[UCMA_CMD_CONNECT] = ON_ID(ucma_connect, connect, NEEDS_DEVICE),
	[UCMA_CMD_LISTEN] = ON_ID(ucma_listen, listen, NEEDS_ID),
	[UCMA_CMD_ACCEPT] = ON_ID(ucma_accept, accept, NEEDS_DEVICE),
	[UCMA_CMD_REJECT] = ON_ID(ucma_reject, reject, NEEDS_DEVICE),
	[UCMA_CMD_DISCONNECT] = ON_ID(ucma_disconnect, disconnect, NEEDS_DEVICE),
	[UCMA_CMD_INIT_QP_ATTR] = ON_ID(ucma_init_qp_attr, init_qp_attr, NEEDS_DEVICE),
	[UCMA_CMD_GET_EVENT] = ON_FILE(get_event, get_event),
	[UCMA_CMD_SET_OPTION] = ON_ID(ucma_set_option, set_option, NEEDS_ID),
	[UCMA_CMD_NOTIFY] = ON_ID(ucma_notify, notify, NEEDS_DEVICE),
	[UCMA_CMD_JOIN_IP_MCAST] = ON_ID(ucma_join_ip_multicast, join_ip_mcast, NEEDS_DEVICE),
	[UCMA_CMD_LEAVE_MCAST] = ON_FILE(ucma_leave_multicast, destroy_id),
	[UCMA_CMD_MIGRATE_ID] = ON_FILE(migrate_id, migrate_id),
	[UCMA_CMD_QUERY] = ON_ID(ucma_query, query, NEEDS_ID),
	[UCMA_CMD_BIND] = ON_ID(ucma_bind_address, bind, NEEDS_ID),
	[UCMA_CMD_RESOLVE_ADDR] = ON_ID(ucma_resolve_address, resolve_addr, NEEDS_ID),
	[UCMA_CMD_JOIN_MCAST] = ON_ID(ucma_join_multicast, join_mcast, NEEDS_DEVICE),
	[UCMA_COMMAND_RESOLVE_SERVICE] = ON_ID(ucma_resolve_service, resolve_service, NEEDS_DEVICE),
	[UCMA_COMMAND_WRITE_EVENT] = ON_ID(write_event, write_event, NEEDS_ID),
};

/*
 * The call of librdmacm's that a command is for, or NULL. Handlers that may have the caller try
 * again name their calls themselves, so that each counts once.
 */
static const char *name_of(const struct ucma_abi_cmd_hdr *header)
{
	static const char *const names[G_N_ELEMENTS(commands)] = {
		[UCMA_CMD_CREATE_ID] = "rdma_create_id",
		[UCMA_CMD_DESTROY_ID] = "rdma_destroy_id",
		[UCMA_CMD_BIND_IP] = "rdma_bind_addr",
		[UCMA_CMD_BIND] = "rdma_bind_addr",
		[UCMA_CMD_RESOLVE_IP] = "rdma_resolve_addr",
		[UCMA_CMD_RESOLVE_ADDR] = "rdma_resolve_addr",
		[UCMA_CMD_RESOLVE_ROUTE] = "rdma_resolve_route",
		[UCMA_CMD_CONNECT] = "rdma_connect",
		[UCMA_CMD_LISTEN] = "rdma_listen",
		[UCMA_CMD_ACCEPT] = "rdma_accept",
		[UCMA_CMD_REJECT] = "rdma_reject",
		[UCMA_CMD_DISCONNECT] = "rdma_disconnect",
		[UCMA_CMD_INIT_QP_ATTR] = "rdma_init_qp_attr",
		[UCMA_CMD_SET_OPTION] = "rdma_set_option",
		[UCMA_CMD_NOTIFY] = "rdma_notify",
		[UCMA_CMD_JOIN_IP_MCAST] = "rdma_join_multicast",
		[UCMA_CMD_JOIN_MCAST] = "rdma_join_multicast",
		[UCMA_CMD_LEAVE_MCAST] = "rdma_leave_multicast",
	};

	if (header->cmd == UCMA_CMD_ACCEPT &&
	    !((const struct ucma_abi_accept *)header)->conn_param.valid)
		return "rdma_establish";
	return names[header->cmd];
}

static int find_subject(struct ucma_call *call, const struct command *command)
{
	uint32_t number;

	if (command->needs == NEEDS_NOTHING)
		return 0;
	memcpy(&number, (const char *)call->command + command->id_offset, sizeof(number));
	call->id = find_id(call->file, number);
	if (!call->id)
		return -ENOENT;
	if (command->needs >= NEEDS_ID && call->id->state == UCMA_REMOVED)
		return -ENXIO;
	return command->needs == NEEDS_DEVICE && !call->id->port ? -EINVAL : 0;
}

/* Linux takes commands only with the very credentials that opened the file. A fork copies those. */
static int check_caller(const struct device_call *call, const char *name)
{
	const struct device_file *file = call->file;
	const struct fabric *fabric = file->host->fabric;
	bool inherited = call->caller.client_id != file->opener.client_id;

	if (inherited)
		TRACE(fabric->adapters, cm_channel_inherited, call->client, name, file->pid);
	if (!fabric->profile.behaviour.cm_checks_opener ||
	    (!inherited && call->caller.user == file->opener.user))
		return 0;
	TRACE(fabric->adapters, file_refused, call->client, name, EACCES,
	      inherited ? "the channel was opened before a fork or an exec"
			: "the channel was opened by another user",
	      false);
	return -EACCES;
}

static int write_command(struct device_call *device_call, const void *data, size_t length)
{
	const struct ucma_abi_cmd_hdr *header = data;

	if (length < sizeof(*header) || header->cmd >= G_N_ELEMENTS(commands) ||
	    sizeof(*header) + header->in > length)
		return -EINVAL;

	const struct command *command = &commands[header->cmd];
	struct ucma_call call = { .device_call = device_call,
				  .file = device_call->file->state,
				  .command = data };

	if (!command->handler)
		return -ENOSYS;
	if (length < command->size)
		return -EINVAL;

	const char *name = name_of(header);
	int error = check_caller(device_call, name ?: "a call of librdmacm's");

	if (error)
		return error;
	ucma_withdraw_foresight(device_call->file->host);
	error = find_subject(&call, command);
	if (!error && (error = injected_failure(device_call, call.id, name)))
		return error;
	error = error ?: command->handler(&call);
	if (error && name)
		ucma_log_refusal(&call, name, -error);
	return error ?: (int)length;
}

static int open_file(struct device_call *call)
{
	int error = injected_failure(call, NULL, "rdma_create_event_channel");

	if (error)
		return error;

	struct ucma_file *file = g_new0(struct ucma_file, 1);

	file->device_file = call->file;
	ucma_disconnects_init(file);
	call->file->state = file;
	return 0;
}

/* A listener comes before the ids of its queued requests, and takes them with it. */
static void close_file(struct device_file *device_file)
{
	struct ucma_file *file = device_file->state;

	while (file->ids.head)
		ucma_id_destroy(file->ids.head->data);
	ucma_disconnects_clear(file);
	g_free(file);
}

const struct device_driver rdma_cm_driver = {
	.name = "rdma_cm",
	.open_to_guests = true,
	.major = RDMA_CM_MAJOR,
	.minor = RDMA_CM_MINOR,
	.abi_version = 4,
	.open = open_file,
	.close = close_file,
	.write = write_command,
};
