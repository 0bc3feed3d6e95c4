/* Threads that sleep for a completion, or in a destroy. */
#include <poll.h>
#include <rdma/rdma_cma.h>

#include "daemon/adapter/objects/cq.h"
#include "daemon/adapter/objects/event_pipe.h"
#include "daemon/core/scheduling.h"
#include "daemon/diagnose/stalls.h"

/* A process that uses less CPU time than this in a second is idle. */
#define IDLE_TIME (20 * MILLISECOND)

enum {
	MOST_ENDED_IDS = 64
};

/*
 * How an id begins in librdmacm, where rdma_destroy_id() waits without a call to us. The struct is
 * private, so it is believed only while `handle` has the id's number.
 */
struct library_id {
	struct rdma_cm_id id;
	void *device;
	void *connect;
	size_t connect_length;
	uint32_t acknowledged;
	int connect_error;
	int synchronous;
	pthread_cond_t cond;
	pthread_mutex_t mutex;
	uint32_t handle;
};

struct ended_cm_id {
	uint64_t address;
	uint32_t number;
	uint32_t events;
	uint64_t site;
};

struct destroy_words {
	const char *verb;
	const char *events;
	const char *remedy;
};

static void tell_of_destroy(const struct stall_search *search, const struct destroy_words *words,
			    uint64_t subject, uint32_t owed, uint64_t site)
{
	struct story story;

	if (!stall_begin(&story, search, (struct stall){ "unacked_event", subject, owed, site }))
		return;
	story_add(&story, "%s", words->verb);
	story_add_client_site(&story, " at ", search->client, site);
	story_add(&story, " in ");
	story_add_client(&story, search->client);
	story_add(&story,
		  " waits for %u %s event%s that %s read and not acknowledged: call %s first", owed,
		  words->events, owed == 1 ? "" : "s", owed == 1 ? "was" : "were", words->remedy);
	stall_end(&story, search);
}

static uint32_t acks_owed(const struct client *client, const struct ended_cm_id *ended)
{
	struct library_id id;

	if (client_read_memory(client, ended->address, &id, sizeof(id)) ||
	    id.handle != ended->number || id.acknowledged > ended->events)
		return 0;
	return ended->events - id.acknowledged;
}

static void forget_acknowledged_ids(const struct client *client, GArray *ids)
{
	for (unsigned int i = ids->len; i--;)
		if (!acks_owed(client, &g_array_index(ids, struct ended_cm_id, i)))
			g_array_remove_index(ids, i);
}

bool stall_note_cm_id(struct client *client, uint64_t address, uint32_t number, uint32_t events)
{
	struct ended_cm_id ended = { address, number, events, client->site };
	GArray **ids;

	if (!events || !acks_owed(client, &ended))
		return false;
	ids = &client_notes(client)->ended_cm_ids;
	if (!*ids)
		*ids = g_array_new(false, false, sizeof(ended));
	forget_acknowledged_ids(client, *ids);
	if ((*ids)->len < MOST_ENDED_IDS)
		g_array_append_val(*ids, ended);
	return true;
}

void stall_examine_sleeps(const struct stall_search *search)
{
	static const struct destroy_words cm_words = { "rdma_destroy_id", "rdma_cm",
						       "rdma_ack_cm_event()" };
	static const struct destroy_words words[SLEEP_KINDS] = {
		[SLEEP_FOR_CQ_ACKS] = { "ibv_destroy_cq", "completion", "ibv_ack_cq_events()" },
		[SLEEP_FOR_CQ_ASYNC_ACKS] = { "ibv_destroy_cq", "async", "ibv_ack_async_event()" },
		[SLEEP_FOR_QP_ACKS] = { "ibv_destroy_qp", "async", "ibv_ack_async_event()" },
		[SLEEP_FOR_SRQ_ACKS] = { "ibv_destroy_srq", "async", "ibv_ack_async_event()" },
	};
	const struct client *client = search->client;
	const GArray *ids = client->notes ? client->notes->ended_cm_ids : NULL;

	for (unsigned int i = 0; client->process && i < SLEEP_NOTES; i++) {
		const struct sleep_note *note = &client->process->page->sleeps[i];
		uint32_t kind = note->kind;

		if (kind < SLEEP_KINDS && words[kind].verb)
			tell_of_destroy(search, &words[kind], i, note->number, note->site);
	}
	for (unsigned int i = 0; ids && i < ids->len; i++) {
		const struct ended_cm_id *ended = &g_array_index(ids, struct ended_cm_id, i);
		uint32_t owed = acks_owed(client, ended);

		if (owed)
			tell_of_destroy(search, &cm_words, ended->address, owed, ended->site);
	}
}

/* Where a thread sleeps in ibv_get_cq_event() on the channel, or 0. */
static uint64_t sleeper_on(const struct channel *channel)
{
	for (unsigned int i = 0; i < SLEEP_NOTES; i++) {
		const struct sleep_note *note = &channel->object.owner->page->sleeps[i];

		if (note->kind == SLEEP_FOR_CQ_EVENT && note->number == channel->object.id)
			return note->site;
	}
	return 0;
}

static bool has_event(const struct channel *channel)
{
	struct pollfd end = { event_socket_program_end(channel->events), POLLIN };

	return poll(&end, 1, 0) > 0 || event_pipe_holds_any(channel);
}

static void add_sleep(struct story *story, const struct cq *cq, uint64_t sleeper)
{
	story_add_client(story, cq->object.owner->client);
	story_add(story, " sleeps in %s", sleeper ? "ibv_get_cq_event" : "poll, select or epoll");
	story_add_site(story, " at ", cq->object.owner, sleeper);
	story_add(story, ", and CQ %u", cq->number);
	story_add_site(story, ", created at ", cq->object.owner, cq->object.site);
	story_add(story, ", ");
}

static const char *why_no_event(const struct cq *cq, uint32_t head, uint32_t arm)
{
	if (!arm)
		return "is not armed, so no event will come: call ibv_req_notify_cq() at first and after each event, and then poll again";
	if (!(arm & CQ_ARM_ANY) && !cq_holds_entry(&cq->ring, head, true))
		return "is armed only for solicited ones, which these are not: send with IBV_SEND_SOLICITED";
	return "was armed only after they came, which raises no event: poll again after ibv_req_notify_cq()";
}

/* Whether no CQ of the channel is armed. Only the first says yes, so that it is told once. */
static bool leads_unarmed_channel(const struct cq *cq)
{
	bool passed = false;

	for (GList *link = cq->object.context->objects[OBJECT_CQ].head; link; link = link->next) {
		const struct cq *other = link->data;

		passed |= other == cq;
		if (other->channel == cq->channel &&
		    (!passed || (other->ring.shared->notify & CQ_ARM_MASK)))
			return false;
	}
	return true;
}

static bool sleeps_in_poll(struct stall_search *search)
{
	if (!search->knows_sleep)
		search->sleeps_in_poll = scheduling_sleeps_in_poll(search->client->pid);
	search->knows_sleep = true;
	return search->sleeps_in_poll;
}

/*
 * Unless a thread sleeps in the verb beside completions, another thread may yet arm or poll the CQ.
 * So the wait then counts only while the whole process is idle.
 */
void stall_examine_cq(struct stall_search *search, const struct cq *cq)
{
	uint64_t sleeper = cq->channel ? sleeper_on(cq->channel) : 0;
	uint32_t head = cq_position(cq->ring.shared->head);
	uint32_t notify = cq->ring.shared->notify;
	uint32_t arm = notify & CQ_ARM_MASK;
	bool holds = cq_holds_entry(&cq->ring, head, false);
	struct stall stall = { !holds && arm ? "cq_empty" : "cq_not_armed", cq->object.id,
			       (uint64_t)notify << 32 | head, sleeper ?: cq->object.site };
	struct story story;

	if (!cq->channel || !(sleeper || (holds && sleeps_in_poll(search))))
		return;
	if ((!holds && (arm ? !search->found : !leads_unarmed_channel(cq))) ||
	    has_event(cq->channel))
		return;
	if (!sleeper || !holds)
		stall.progress += scheduling_cpu_time(search->client->pid) / IDLE_TIME;
	if (!stall_begin(&story, search, stall))
		return;
	add_sleep(&story, cq, sleeper);
	if (holds)
		story_add(&story, "holds completions but ");
	story_add(&story, "%s", !holds && arm ? "is armed and empty" : why_no_event(cq, head, arm));
	stall_end(&story, search);
}
