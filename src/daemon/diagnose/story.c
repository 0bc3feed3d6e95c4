#include "daemon/diagnose/story.h"

#include <arpa/inet.h>
#include <inttypes.h>

#include "daemon/adapter/memory/memory.h"
#include "daemon/adapter/objects/region.h"
#include "ipc/maps.h"

bool story_begin(struct story *story, const struct adapters *adapters, struct event event)
{
	if (event_absorbed(adapters->fabric->log, &event))
		return false;
	story_draft(story, event);
	story->log = adapters->fabric->log;
	return true;
}

void story_draft(struct story *story, struct event event)
{
	*story = (struct story){ event, g_string_new(NULL) };
	story->event.fields = json_object();
}

void story_discard(struct story *story)
{
	json_decref(story->event.fields);
	g_string_free(story->text, true);
}

void story_end(struct story *story)
{
	event_log(story->log, &story->event, "%s", story->text->str);
	g_string_free(story->text, true);
}

void story_add(struct story *story, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_string_append_vprintf(story->text, format, arguments);
	va_end(arguments);
}

void story_set(struct story *story, const char *key, json_t *value)
{
	json_object_set_new(story->event.fields, key, value);
}

json_t *site_describe(const struct client *client, uint64_t site)
{
	enum {
		MAX_SITES = 4096
	};
	GHashTable *sites = site ? client_notes(client)->sites : NULL;
	json_t *known = site ? g_hash_table_lookup(sites, GSIZE_TO_POINTER(site)) : NULL;
	g_autofree char *maps = NULL;
	g_autofree char *name = NULL;
	g_autofree char *text = NULL;
	struct mapped_file file;

	if (known || !site)
		return known;
	maps = g_strdup_printf("/proc/%d/maps", client->pid);
	if (!maps_find_file(maps, site, site + 1, &file))
		return NULL;
	name = g_path_get_basename(file.name);
	text = g_strdup_printf("%s+0x%" PRIx64, name, file.offset);
	known = json_pack("{so so sI}", "text", json_text(text), "file", json_text(file.name),
			  "offset", (json_int_t)file.offset);
	if (g_hash_table_size(sites) == MAX_SITES)
		g_hash_table_remove_all(sites);
	g_hash_table_insert(sites, GSIZE_TO_POINTER(site), known);
	return known;
}

void story_add_words(struct story *story, const char *text, json_t *sites)
{
	story_add(story, "%s", text);
	if (!sites)
		return;
	if (!story_sites(story))
		story_set(story, "sites", json_array());
	json_array_extend(story_sites(story), sites);
}

void story_add_place(struct story *story, const char *lead, json_t *place)
{
	json_auto_t *sites = place ? json_pack("[O]", place) : NULL;

	if (!place)
		return;
	story_add(story, "%s", lead);
	story_add_words(story, json_string_value(json_object_get(place, "text")), sites);
}

void story_add_client_site(struct story *story, const char *lead, const struct client *client,
			   uint64_t site)
{
	story_add_place(story, lead, site_describe(client, site));
}

void story_add_site(struct story *story, const char *lead, const struct process *process,
		    uint64_t site)
{
	if (process)
		story_add_client_site(story, lead, process->client, site);
}

void story_add_client(struct story *story, const struct client *client)
{
	story_add(story, "%s (pid %d) on %s", client->command, client->pid, client->host->name);
}

void story_add_time(struct story *story, uint64_t time)
{
	if (time < MILLISECOND)
		story_add(story, "%.0f us", (double)time / MICROSECOND);
	else if (time < SECOND - MILLISECOND)
		story_add(story, "%.3g ms", (double)time / MILLISECOND);
	else
		story_add(story, time < 100 * SECOND ? "%.3g s" : "%.0f s", (double)time / SECOND);
}

bool story_is_news(const struct client *client, const char *cause, uint64_t site)
{
	enum {
		MOST_TOLD = 1000
	};
	GHashTable *told = client_notes(client)->told;

	return g_hash_table_size(told) < MOST_TOLD &&
	       g_hash_table_add(told, g_strdup_printf("%s %" PRIu64, cause, site));
}

static const struct process *process_of(const struct qp *qp)
{
	return qp->xrc_references ? ((struct object *)qp->xrc_references->data)->owner
				  : qp->object.owner;
}

void story_add_qp(struct story *story, const struct qp *qp)
{
	const struct client *client = process_of(qp)->client;

	story_add(story, "QP 0x%x of %s (pid %d) on %s", qp_number(qp), client->command,
		  client->pid, adapter_name(qp->adapter));
}

void story_add_gid(struct story *story, const void *gid)
{
	char text[INET6_ADDRSTRLEN];

	story_add(story, "%s", inet_ntop(AF_INET6, gid, text, sizeof(text)));
}

void story_add_address(struct story *story, const struct qp *qp, uint16_t lid, const void *gid)
{
	if (adapter_is_roce(qp->adapter))
		story_add_gid(story, gid);
	else
		story_add(story, "LID %u", lid);
}

void story_add_request(struct story *story, const struct qp *qp, const struct send_wqe *wqe)
{
	const struct wr_info *info = wr_info(wqe->opcode);

	story_add(story, "%s (wr_id %" PRIu64, info->name ? info->name : "the request", wqe->wr_id);
	if (!(info->traits & WR_LOCAL))
		story_add(story, ", %" PRIu64 " bytes", send_wqe_length(wqe));
	story_add_site(story, ", posted at ", qp->object.owner, wqe->site);
	story_add(story, ")");
}

bool qp_is_dying(const struct qp *qp)
{
	return qp_owner(qp) && qp_owner(qp)->dying;
}

struct event event_of_qp(const struct qp *qp, const char *kind, const char *cause, bool error)
{
	return (struct event){
		kind,	       cause, adapter_host(qp->adapter)->name, process_of(qp)->client->pid,
		qp_number(qp), error
	};
}

static bool concerns_memory(enum transport_cause cause)
{
	return cause == CAUSE_GATHER_FAILED || cause == CAUSE_SCATTER_FAILED ||
	       cause == CAUSE_RECEIVE_MEMORY || cause == CAUSE_REMOTE_MEMORY;
}

const char *cause_word(const struct qp *qp, enum transport_cause cause)
{
	static const char *const words[] = {
		[KEY_OK] = "unmapped",
		[KEY_UNKNOWN] = "bad_key",
		[KEY_OTHER_PD] = "wrong_pd",
		[KEY_OTHER_QP] = "wrong_qp",
		[KEY_OUT_OF_RANGE] = "out_of_range",
		[KEY_LACKS_RIGHT] = "no_access",
	};

	return concerns_memory(cause) ? words[memory_last_failure(qp)->verdict]
				      : transport_cause_name(cause);
}

void story_add_age(struct story *story, uint64_t time)
{
	uint64_t age = adapter_clock() - time;

	if (age < MILLISECOND)
		story_add(story, " %" PRIu64 " us ago", age / MICROSECOND);
	else if (age < 10 * SECOND)
		story_add(story, " %" PRIu64 " ms ago", age / MILLISECOND);
	else
		story_add(story, " %" PRIu64 " s ago", age / SECOND);
}

static void add_unknown_key(struct story *story, const struct qp *qp,
			    const struct key_record *record)
{
	const struct memory_failure *failure = memory_last_failure(qp);
	const struct process *owner =
		record ? process_by_id(qp_adapters(qp), record->client) : NULL;

	if (record && record->ended && record->ended_key == failure->access.key) {
		story_add(story, " was %s", owner ? record->ended : "freed when its process ended");
		story_add_age(story, record->ended_time);
		story_add_site(story, " at ", owner, record->ended_site);
		story_add_site(story, "; it was registered at ", owner, record->ended_made_site);
	} else if (record && record->region && record->key == failure->access.key) {
		story_add(story, failure->grant.flags & KEY_VALID
					 ? " is a memory window's, which serves only as an rkey"
					 : " is that of a memory window that is not bound");
	} else {
		story_add(
			story,
			" is not a key on %s: check that it came from that %s, and its byte order",
			adapter_name(qp->adapter),
			adapter_host(qp->adapter)->device_count > 1 ? "device" : "host");
	}
}

static const char *right_name(uint32_t rights)
{
	if (rights & IBV_ACCESS_REMOTE_ATOMIC)
		return "REMOTE_ATOMIC";
	if (rights & IBV_ACCESS_REMOTE_WRITE)
		return "REMOTE_WRITE";
	return rights & IBV_ACCESS_REMOTE_READ ? "REMOTE_READ" : "LOCAL_WRITE";
}

static void add_memory_failure(struct story *story, const struct qp *qp)
{
	const struct memory_failure *failure = memory_last_failure(qp);
	const struct key_access *access = &failure->access;
	const struct key_record *record = key_record_of(qp->adapter, access->key);

	story_set(story, "key", json_integer(access->key));
	story_add(story, "%s 0x%x", access->rights & ACCESS_REMOTE ? "rkey" : "lkey", access->key);
	switch (failure->verdict) {
	case KEY_UNKNOWN:
		add_unknown_key(story, qp, record);
		return;
	case KEY_OK:
		story_add(story, " is good, but %s", failure->why);
		break;
	case KEY_OTHER_PD:
		story_add(story, " belongs to another PD than the QP does");
		break;
	case KEY_OTHER_QP:
		story_add(story, " is a window that is bound to QP 0x%x", failure->grant.qpn);
		break;
	case KEY_OUT_OF_RANGE:
		story_add(story,
			  " covers %" PRIu64 " bytes at 0x%" PRIx64 ", not the %" PRIu64
			  " bytes at 0x%" PRIx64,
			  failure->grant.length, failure->grant.iova, access->length, access->iova);
		break;
	case KEY_LACKS_RIGHT:
		story_add(story, " lacks IBV_ACCESS_%s", right_name(access->rights));
		break;
	}
	if (record)
		story_add_site(story, "; it was registered at ",
			       process_by_id(qp_adapters(qp), record->client), record->made_site);
}

void story_add_cause(struct story *story, const struct qp *qp, enum transport_cause cause)
{
	story_add(story, "%s", transport_cause_text(cause));
	if (concerns_memory(cause)) {
		story_add(story, ": ");
		add_memory_failure(story, qp);
	} else if (cause == CAUSE_LOCAL_OPERATION_FAILED || cause == CAUSE_BAD_INVALIDATE) {
		story_add(story, ": %s", memory_last_failure(qp)->why);
	}
}
