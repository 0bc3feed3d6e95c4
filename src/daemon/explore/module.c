#include "daemon/explore/module.h"

#include "daemon/adapter/objects/process.h"
#include "daemon/adapter/objects/qp.h"
#include "daemon/explore/recorder.h"
#include "daemon/ucma/state.h"

static void handle_record(struct fabric *fabric, struct request *request, json_t *arguments)
{
	recorder_start(fabric);
	request_reply(request, NULL);
}

static void handle_points(struct fabric *fabric, struct request *request, json_t *arguments)
{
	request_reply(request, recorder_points(fabric));
}

static bool has_failed_qp(const struct process *process)
{
	for (uint32_t id = 1; process && id < process->objects->len; id++) {
		const struct object *object = object_at(process, id);

		if (object && object->kind == OBJECT_QP &&
		    qp_state((const struct qp *)object) == IBV_QPS_ERR)
			return true;
	}
	return false;
}

/* A request that the program has not fetched is not yet its concern. */
static bool has_ended(const struct ucma_id *id)
{
	if (!id->connection || id->unannounced || id->qp_type == IBV_QPT_UD)
		return false;

	enum cm_state state = id->connection->state;

	return state == CM_IDLE || state == CM_DREQ_RCVD || state == CM_TIMEWAIT;
}

static json_t *describe(const struct client *client)
{
	g_autoptr(GList) ids = g_hash_table_get_values(client->host->ucma->ids);
	bool listens = false, accepted = false, told = has_failed_qp(client->process);

	for (const GList *link = ids; link; link = link->next) {
		const struct ucma_id *id = link->data;

		if (id->file->device_file->pid != client->pid)
			continue;
		listens |= id->state == UCMA_LISTENING;
		accepted |= id->connection && id->connection->passive;
		told |= has_ended(id);
	}
	return json_pack("{si so ss sb sb sb}", "pid", client->pid, "program",
			 json_text(client->command), "host", client->host->name, "listens", listens,
			 "accepted", accepted, "told", told);
}

/*
 * "idle" says that the fabric will do nothing more until a program does. "processes" are those that
 * have attached and whose hosts run, and "lost" says whether there have been others. Each of them
 * "listens" on rdma_cm or not, has "accepted" a connection that it still holds, and has been "told"
 * of a failure if it holds a QP in error or a connection that has ended.
 */
static void handle_activity(struct fabric *fabric, struct request *request, json_t *arguments)
{
	json_t *processes = json_array();

	for (unsigned int i = 0; i < fabric->host_count; i++) {
		const struct host *host = &fabric->hosts[i];

		for (const GList *link = host->clients.head; link; link = link->next)
			if (host->state == HOST_RUNNING && !((struct client *)link->data)->gone)
				json_array_append_new(processes, describe(link->data));
	}
	request_reply(request,
		      json_pack("{sb sb so}", "idle",
				loop_is_at_rest(fabric->loop) && !fabric->unsettled, "lost",
				fabric->last_client_id > json_array_size(processes), "processes",
				processes));
}

static int note_call(const struct client *client, const struct device *device, const char *call)
{
	recorder_note_call(client, call);
	return 0;
}

static bool is_recorded(const struct host *host)
{
	return host->fabric->recorder;
}

const struct module explore_module = {
	.stop = recorder_stop,
	.requests =
		(const struct request_type[]){
			{ "record", handle_record },
			{ "points", handle_points },
			{ "activity", handle_activity },
			{ NULL },
		},
	.client_gone = recorder_forget_client,
	.fail_call = note_call,
	.watches_fast_calls = is_recorded,
};
