#include "daemon/ucma/foresight.h"

#include "daemon/adapter/objects/process.h"
#include "daemon/ucma/host.h"
#include "daemon/ucma/query.h"

G_STATIC_ASSERT(sizeof(struct cm_question) == sizeof(struct ucma_abi_query) &&
		sizeof(struct cm_question) == sizeof(struct ucma_abi_init_qp_attr));

static const struct cm_question questions[FORESEEN_ANSWERS] = {
	{ UCMA_CMD_QUERY, .option = UCMA_QUERY_ADDR },
	{ UCMA_CMD_QUERY, .option = UCMA_QUERY_GID },
	{ UCMA_CMD_QUERY, .option = UCMA_QUERY_PATH },
	{ UCMA_CMD_INIT_QP_ATTR, .option = IBV_QPS_INIT },
	{ UCMA_CMD_INIT_QP_ATTR, .option = IBV_QPS_RTR },
	{ UCMA_CMD_INIT_QP_ATTR, .option = IBV_QPS_RTS },
};

/* To ask for a UD QP's attributes is to settle the id's Q_Key, so that is left to the program. */
static void answer(struct ucma_call call, struct cm_question question)
{
	union {
		struct ucma_abi_query query;
		struct ucma_abi_init_qp_attr init;
	} command;

	question.out = FORESEEN_ANSWER_SIZE;
	memcpy(&command, &question, sizeof(command));
	call.command = &command;
	call.answer->command = question.command;
	call.answer->option = question.option;
	call.answer->size = 0;
	if (question.command == UCMA_CMD_QUERY)
		ucma_query(&call);
	else if (call.id->qp_type != IBV_QPT_UD)
		ucma_init_qp_attr(&call);
}

static bool leads_to_questions(const struct ucma_event *event)
{
	enum rdma_cm_event_type type = event->response.event;

	return type == RDMA_CM_EVENT_ADDR_RESOLVED || type == RDMA_CM_EVENT_ROUTE_RESOLVED ||
	       type == RDMA_CM_EVENT_CONNECT_REQUEST || type == RDMA_CM_EVENT_CONNECT_RESPONSE;
}

/* rdma_init_qp_attr() is a fast call. Setting the alert, at a join too, withdraws the answers. */
static bool must_ask(const struct client *client)
{
	return client->process && client->process->page->alert;
}

/* Only for the file's opener, which is on the id's host and has no call refused for who it is. */
void ucma_foresee(const struct ucma_call *call, const struct ucma_event *event)
{
	const struct device_call *device_call = call->device_call;
	struct ucma_id *id = event->request ?: event->id;
	struct foresight *foresight = client_foresight(device_call->client);

	if (!foresight || !id->port || !leads_to_questions(event) ||
	    must_ask(device_call->client) ||
	    device_call->caller.client_id != device_call->file->opener.client_id)
		return;
	ucma_withdraw_foresight(id->host);
	for (int i = 0; i < FORESEEN_ANSWERS; i++)
		answer((struct ucma_call){ .id = id, .answer = &foresight->answers[i] },
		       questions[i]);
	foresight->id = id->number;
	foresight->user = device_call->caller.user;
	foresight->nonce = device_file_nonce(device_call->file);
	id->host->ucma->foreseen_for = device_call->client;
}
