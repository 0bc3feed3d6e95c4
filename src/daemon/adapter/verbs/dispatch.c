/* Which handler serves which request, and what every verb has in common. */
#include <errno.h>

#include "daemon/adapter/engine/engine.h"
#include "daemon/adapter/verbs/handlers.h"
#include "daemon/adapter/verbs/verbs.h"
#include "daemon/model/clients.h"

enum {
	CONTEXT = 1 << OBJECT_CONTEXT,
	PD = 1 << OBJECT_PD,
	XRCD = 1 << OBJECT_XRCD,
	CQ = 1 << OBJECT_CQ,
	SRQ = 1 << OBJECT_SRQ,
	QP = 1 << OBJECT_QP,
	ANY_QP = QP | 1 << OBJECT_XRC_QP,
};

static int verb_pass(struct verb *verb)
{
	return 0;
}

static int verb_report(struct verb *verb)
{
	TRACE(verb->adapters, library_refused, verb);
	return 0;
}

static int verb_posted(struct verb *verb)
{
	if (!verb->owner->checked)
		return -EINVAL;
	TRACE(verb->adapters, posted, verb);
	return 0;
}

static int verb_scan(struct verb *verb)
{
	if (verb->owner->checked)
		TRACE(verb->adapters, about_to_register, verb->owner);
	return 0;
}

static int verb_discarded(struct verb *verb)
{
	if (verb->owner->checked)
		TRACE(verb->adapters, pages_discarded, verb->owner, &verb->request.discarded);
	return 0;
}

static const struct operation {
	const char *name; /* NULL for the library's own requests, which no fault fails */
	int (*handler)(struct verb *verb);
	unsigned int kinds; /* of object that the request may name; 0 if there is none */
} operations[VERBS_OPS] = {
	[VERBS_JOIN] = { NULL, verb_join },
	[VERBS_MAP_SEGMENT] = { NULL, verb_map_segment },
	[VERBS_OPEN] = { "ibv_open_device", verb_open },
	[VERBS_DESTROY] = { NULL, verb_destroy, ~0U },
	[VERBS_QUERY_DEVICE] = { "ibv_query_device", verb_query_device, CONTEXT },
	[VERBS_QUERY_PORT] = { "ibv_query_port", verb_query_port, CONTEXT },
	[VERBS_ALLOC_PD] = { "ibv_alloc_pd", verb_alloc_pd, CONTEXT | PD },
	[VERBS_OPEN_XRCD] = { "ibv_open_xrcd", verb_open_xrcd, CONTEXT },
	[VERBS_REG_MR] = { "ibv_reg_mr", verb_reg_mr, PD },
	[VERBS_REREG_MR] = { "ibv_rereg_mr", verb_rereg_mr, 1 << OBJECT_MR },
	[VERBS_ALLOC_MW] = { "ibv_alloc_mw", verb_alloc_mw, PD },
	[VERBS_ALLOC_DM] = { "ibv_alloc_dm", verb_alloc_dm, CONTEXT },
	[VERBS_CREATE_AH] = { "ibv_create_ah", verb_create_ah, PD },
	[VERBS_CREATE_CHANNEL] = { "ibv_create_comp_channel", verb_create_channel, CONTEXT },
	[VERBS_SET_EVENT_PIPE] = { NULL, verb_set_event_pipe, 1 << OBJECT_CHANNEL },
	[VERBS_GET_EVENT_PIPE] = { NULL, verb_get_event_pipe },
	[VERBS_CREATE_CQ] = { "ibv_create_cq", verb_create_cq, CONTEXT },
	[VERBS_RESIZE_CQ] = { "ibv_resize_cq", verb_resize_cq, CQ },
	[VERBS_SYNC_CQ] = { NULL, verb_sync_cq, CQ },
	[VERBS_CREATE_SRQ] = { "ibv_create_srq", verb_create_srq, PD },
	[VERBS_MODIFY_SRQ] = { "ibv_modify_srq", verb_modify_srq, SRQ },
	[VERBS_QUERY_SRQ] = { "ibv_query_srq", verb_query_srq, SRQ },
	[VERBS_CREATE_QP] = { "ibv_create_qp", verb_create_qp, PD | XRCD },
	[VERBS_OPEN_QP] = { "ibv_open_qp", verb_open_qp, XRCD },
	[VERBS_MODIFY_QP] = { "ibv_modify_qp", verb_modify_qp, ANY_QP },
	[VERBS_QUERY_QP] = { "ibv_query_qp", verb_query_qp, ANY_QP },
	[VERBS_ATTACH_MCAST] = { "ibv_attach_mcast", verb_attach_mcast, QP },
	[VERBS_DETACH_MCAST] = { "ibv_detach_mcast", verb_detach_mcast, QP },
	[VERBS_DESTINATION] = { NULL, verb_destination, QP },
	[VERBS_DESTINATION_NEEDS] = { NULL, verb_destination_needs, QP },
	[VERBS_GIVE_MEM_FD] = { NULL, verb_give_mem_fd },
	[VERBS_GET_MEM_FD] = { NULL, verb_get_mem_fd },
	[VERBS_LEASE] = { NULL, verb_lease, CONTEXT },
	[VERBS_ADOPT_MR] = { NULL, verb_adopt_mr, CONTEXT },
	[VERBS_STOP_COPIES] = { NULL, verb_stop_copies },
	[VERBS_GIVE_MAPS] = { NULL, verb_give_maps },
	[VERBS_BARRIER] = { NULL, verb_barrier },
	[VERBS_ASK] = { NULL, verb_pass },
	[VERBS_REPORT] = { NULL, verb_report },
	[VERBS_POSTED] = { NULL, verb_posted, QP | SRQ },
	[VERBS_IDLE] = { NULL, verb_pass },
	[VERBS_UNPOLLED] = { NULL, verb_pass, CQ },
	[VERBS_DISCARDED] = { NULL, verb_discarded },
	[VERBS_SCAN] = { NULL, verb_scan },
};

static const char *name_of(struct verb *verb)
{
	struct verbs_request *request = &verb->request;

	if (request->op == VERBS_DESTROY)
		return object_kinds[verb->object->kind].destroy_verb;
	if (request->op != VERBS_ASK && request->op != VERBS_REPORT)
		return operations[request->op].name;
	request->report.call[sizeof(request->report.call) - 1] = '\0';
	request->report.reason[sizeof(request->report.reason) - 1] = '\0';
	return request->report.call;
}

/*
 * Runs what the process has posted before its verb is served. A real adapter would have sent that
 * long before a system call, such as a disconnect, took effect.
 */
static void catch_up(const struct verb *verb)
{
	if (!verb->owner || verb->request.op == VERBS_POSTED)
		return;
	if (verb->owner->page->rung)
		process_answer_doorbell(verb->owner);
	engines_catch_up(verb->adapters);
}

/* NULL if the request names none that exists. */
static const struct device *device_named(const struct verb *verb)
{
	const struct host *host = verb->client->host;
	const struct object *object =
		verb->object ?: object_at(verb->owner, verb->request.object_id);

	if (verb->request.op == VERBS_OPEN)
		return verb->request.device < host->device_count
			       ? &host->devices[verb->request.device]
			       : NULL;
	return object ? object->adapter->device : NULL;
}

static int perform(struct verb *verb)
{
	enum verbs_op op = verb->request.op;
	const struct operation *operation = &operations[op];
	int error;

	if (operation->kinds) {
		verb->object = object_at(verb->owner, verb->request.object_id);
		if (!verb->object || !(operation->kinds & (1U << verb->object->kind)))
			return -EINVAL;
		if (verb->object->context->failed && operation->name && op != VERBS_DETACH_MCAST) {
			verb->name = operation->name;
			return verb_refuse(
				verb, EIO,
				"the device has failed since this context was opened: open it again");
		}
	}
	TRACE(verb->adapters, verb_begins, verb);
	catch_up(verb);
	verb->name = name_of(verb);
	error = verb->name && op != VERBS_REPORT
			? client_injected_failure(verb->client, device_named(verb), verb->name)
			: 0;
	return error ? error : operation->handler(verb);
}

static bool may_take_memory_away(enum verbs_op op)
{
	return op == VERBS_DESTROY || op == VERBS_REREG_MR || op == VERBS_MODIFY_QP ||
	       op == VERBS_STOP_COPIES;
}

void verbs_serve(struct client *client, struct message *message)
{
	struct verb verb = { client->host->fabric->adapters, client, client->process, message,
			     .fd = -1 };
	int status;

	if (message->length == sizeof(verb.request))
		memcpy(&verb.request, message->body, sizeof(verb.request));
	if (message->length != sizeof(verb.request) || verb.request.op >= VERBS_OPS ||
	    (!client->process && verb.request.op != VERBS_JOIN)) {
		client_fail(client, "it sent a malformed verbs request");
		return;
	}
	client->site = verb.request.site;
	status = perform(&verb);
	if (!status && may_take_memory_away(verb.request.op))
		verb_await_stragglers(&verb);
	if (!verb.replies_later)
		client_reply(client, status, &verb.reply, sizeof(verb.reply), &verb.fd,
			     !status && verb.fd >= 0);
}
