#include "daemon/explore/recorder.h"

#include "daemon/adapter/objects/peer.h"
#include "daemon/adapter/objects/qp.h"
#include "daemon/adapter/trace.h"
#include "daemon/diagnose/story.h"
#include "daemon/fault/messages.h"
#include "daemon/fault/words.h"

enum {
	MOST_POINTS = 20000, /* and as many stacks */
	KEPT_USES = 3,
};

/* A stack by its files and offsets, which unlike its addresses are the same in every run. */
struct stack {
	char *id;
	json_t *program;
	json_t *sites;
};

/* One use of a call or of a kind of message. */
struct use {
	uint64_t nth;
	const char *after; /* for a poll: the call that `nth` counts instead; interned */
	bool is_long;
};

struct point {
	json_t *description;
	unsigned int use_count;
	struct use uses[KEPT_USES];
};

struct caller {
	GHashTable *stacks; /* struct stack, by the GBytes of its addresses */
	const struct stack *last_post;
};

struct recorder {
	struct message_watcher watcher;
	GHashTable *stacks;  /* by id */
	GHashTable *points;  /* by id */
	GPtrArray *in_order; /* of their first uses */
	GHashTable *counts;  /* of uses so far, by the words for what is counted */
	GHashTable *callers; /* by client */
	GHashTable *posted;  /* by QP: a GQueue of the stacks of requests that have yet to leave */
	struct use *last_calls; /* by host number - 1: the newest call that was no poll */
	bool cut_short;
};

static void stack_free(void *data)
{
	struct stack *stack = data;

	g_free(stack->id);
	json_decref(stack->program);
	json_decref(stack->sites);
	g_free(stack);
}

static void point_free(void *point)
{
	json_decref(((struct point *)point)->description);
	g_free(point);
}

static void caller_free(void *caller)
{
	g_hash_table_unref(((struct caller *)caller)->stacks);
	g_free(caller);
}

static json_t *locate(const struct client *client)
{
	json_t *sites = json_array();

	for (unsigned int i = 0; i < client->stack.depth; i++)
		json_array_append(sites,
				  site_describe(client, (uintptr_t)client->stack.returns[i]));
	return sites;
}

/* A file goes by its name alone, since a test may copy its program to a new directory each time. */
static char *identify(const json_t *sites)
{
	g_autoptr(GString) text = g_string_new(NULL);
	json_t *site;
	size_t i;

	json_array_foreach(sites, i, site)
		g_string_append(text, json_string_value(json_object_get(site, "text")));
	return g_compute_checksum_for_string(G_CHECKSUM_MD5, text->str, text->len);
}

static struct stack *intern_stack(struct recorder *recorder, const struct client *client)
{
	json_auto_t *sites = locate(client);
	g_autofree char *id = identify(sites);
	struct stack *stack = g_hash_table_lookup(recorder->stacks, id);

	if (stack)
		return stack;
	stack = g_new(struct stack, 1);
	*stack = (struct stack){ g_steal_pointer(&id), json_text(client->command),
				 json_incref(sites) };
	g_hash_table_insert(recorder->stacks, stack->id, stack);
	return stack;
}

static struct caller *caller_of(struct recorder *recorder, const struct client *client)
{
	struct caller *caller = g_hash_table_lookup(recorder->callers, client);

	if (caller)
		return caller;
	caller = g_new0(struct caller, 1);
	caller->stacks = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
					       (GDestroyNotify)g_bytes_unref, NULL);
	g_hash_table_insert(recorder->callers, (void *)client, caller);
	return caller;
}

/* That of the call which the client is making. NULL once there are too many. */
static const struct stack *stack_of(struct recorder *recorder, const struct client *client)
{
	GHashTable *known = caller_of(recorder, client)->stacks;
	g_autoptr(GBytes) addresses = g_bytes_new(
		client->stack.returns, client->stack.depth * sizeof(*client->stack.returns));
	struct stack *stack = g_hash_table_lookup(known, addresses);

	if (stack)
		return stack;
	if (MAX(g_hash_table_size(recorder->stacks), g_hash_table_size(known)) == MOST_POINTS) {
		recorder->cut_short = true;
		return NULL;
	}
	stack = intern_stack(recorder, client);
	g_hash_table_insert(known, g_steal_pointer(&addresses), stack);
	return stack;
}

/* Takes over `what`. Returns how often it has been counted now. */
static uint64_t count(struct recorder *recorder, char *what)
{
	size_t times = GPOINTER_TO_SIZE(g_hash_table_lookup(recorder->counts, what)) + 1;

	g_hash_table_insert(recorder->counts, what, GSIZE_TO_POINTER(times));
	return times;
}

/* Takes over the description. NULL once there are too many. */
static struct point *add_point(struct recorder *recorder, const char *id, const struct stack *stack,
			       json_t *description)
{
	if (recorder->in_order->len == MOST_POINTS) {
		recorder->cut_short = true;
		json_decref(description);
		return NULL;
	}

	struct point *point = g_new0(struct point, 1);

	point->description = description;
	json_object_set_new(description, "id", json_text(id));
	if (stack) {
		json_object_set(description, "program", stack->program);
		json_object_set(description, "stack", stack->sites);
	}
	g_hash_table_insert(recorder->points, g_strdup(id), point);
	g_ptr_array_add(recorder->in_order, point);
	return point;
}

/* Polls with no other call between them are one use. */
static void add_use(struct point *point, struct use use)
{
	if (!point)
		return;

	const struct use *last = point->use_count ? &point->uses[point->use_count - 1] : NULL;

	if (last && last->nth == use.nth && last->after == use.after)
		return;
	point->use_count = MIN(point->use_count + 1, KEPT_USES);
	point->uses[point->use_count - 1] = use;
}

void recorder_note_call(const struct client *client, const char *call)
{
	const struct host *host = client->host;
	struct recorder *recorder = host->fabric->recorder;
	const char *name = g_str_equal(call, "ibv_wr_complete") ? "ibv_post_send" : call;

	if (!recorder || !find_name(verb_names(), name))
		return;

	const struct stack *stack = stack_of(recorder, client);
	struct use *last_call = &recorder->last_calls[host->number - 1];
	struct use use = *last_call;

	/* How many polls find nothing differs from run to run. */
	if (!g_str_equal(name, "ibv_poll_cq")) {
		use = (struct use){ count(recorder, g_strjoin(" ", host->name, name, NULL)) };
		*last_call = (struct use){ use.nth, g_intern_string(name) };
	}
	if (g_str_equal(name, "ibv_post_send"))
		caller_of(recorder, client)->last_post = stack;
	if (!stack)
		return;

	g_autofree char *id = g_strjoin(" ", host->name, name, stack->id, NULL);

	add_use(g_hash_table_lookup(recorder->points, id)
			?: add_point(recorder, id, stack,
				     json_pack("{ss so ss}", "type", "call", "name",
					       json_text(name), "host", host->name)),
		use);
}

static struct recorder *recorder_of(const struct qp *qp)
{
	return qp_adapters(qp)->fabric->recorder;
}

static bool is_reliable(const struct qp *qp)
{
	return qp->transport.type != IBV_QPT_UD && qp->transport.type != IBV_QPT_UC;
}

/*
 * A process asks before each post, and the daemon fetches what is posted before it serves the next
 * call. So the request is from the process's newest post. Only a reliable QP is sure to have each
 * of its requests seen, and the others send each before they fetch the next.
 */
static void request_fetched(struct qp *qp, const struct send_wqe *wqe, uint32_t index)
{
	struct recorder *recorder = recorder_of(qp);

	if (!recorder || (wr_info(wqe->opcode)->traits & WR_LOCAL))
		return;

	GQueue *posted = is_reliable(qp) ? g_hash_table_lookup(recorder->posted, qp) : NULL;

	if (!posted) {
		posted = g_queue_new();
		g_hash_table_insert(recorder->posted, qp, posted);
	}
	g_queue_push_tail(posted, (void *)caller_of(recorder, qp_owner(qp)->client)->last_post);
}

static void forget_qp(struct qp *qp)
{
	if (recorder_of(qp))
		g_hash_table_remove(recorder_of(qp)->posted, qp);
}

static void qp_modified(struct qp *qp, enum ibv_qp_state state, const struct ibv_qp_attr *attr,
			int mask)
{
	if (state == IBV_QPS_RESET)
		forget_qp(qp);
}

static const struct trace_hooks hooks = {
	.request_fetched = request_fetched,
	.qp_modified = qp_modified,
	.qp_freed = forget_qp,
};

/* As a fault names it. */
static json_t *port_name(const struct port *port)
{
	const struct host *host = port->device->host;

	if (host_port_count(host) == 1)
		return json_string(host->name);
	return json_sprintf("%s/%s:%u", host->name, port->device->name, port->number);
}

static json_t *describe_message(const struct port *from, const struct port *to, const char *name,
				const struct qp *qp)
{
	return json_pack("{ss ss ss ss so so sb}", "type", qp ? "request" : "cm", "name", name,
			 "host", from->device->host->name, "peer", to->device->host->name, "port",
			 port_name(from), "peer_port", port_name(to), "reliable",
			 qp && is_reliable(qp));
}

static bool has_several_packets(const struct packet *packet, const struct qp *qp, const char *name)
{
	if (g_str_equal(name, "READ"))
		return packet->dma_length > 128U << qp->transport.attr.path_mtu;
	return !(opcode_traits(packet->opcode) & IS_LAST);
}

/* A long request has its own point, since only it can be cut. */
static void see(struct message_watcher *watcher, const struct frame *frame, const char *name)
{
	struct recorder *recorder = container_of(watcher, struct recorder, watcher);
	const struct port *from = port_of(frame->source);
	const struct port *to = port_of(frame->destination);
	const struct qp *qp = frame->packet.destination_qp > 1 ? frame_sender(frame) : NULL;
	GQueue *posted = g_hash_table_lookup(recorder->posted, qp);
	const struct stack *stack = posted ? g_queue_pop_head(posted) : NULL;

	if (!from || !to)
		return;

	const char *host = from->device->host->name;
	const char *peer = to->device->host->name;
	struct use use = { count(recorder, g_strjoin(" ", host, peer, name, NULL)),
			   .is_long = qp && has_several_packets(&frame->packet, qp, name) };
	g_autofree char *id = g_strdup_printf("%s:%u %s %s %d %s", host, from->index, peer, name,
					      use.is_long, stack ? stack->id : "");

	if (qp || frame->packet.destination_qp == 1)
		add_use(g_hash_table_lookup(recorder->points, id)
				?: add_point(recorder, id, stack,
					     describe_message(from, to, name, qp)),
			use);
}

void recorder_start(struct fabric *fabric)
{
	if (fabric->recorder)
		return;
	fabric->recorder = g_new(struct recorder, 1);
	*fabric->recorder = (struct recorder){
		.watcher = { see },
		.stacks = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, stack_free),
		.points = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, point_free),
		.in_order = g_ptr_array_new(),
		.counts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.callers = g_hash_table_new_full(NULL, NULL, NULL, caller_free),
		.posted = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_queue_free),
		.last_calls = g_new0(struct use, fabric->host_count),
	};
	adapters_subscribe(fabric->adapters, &hooks);
	faults_watch_messages(fabric, &fabric->recorder->watcher);
}

void recorder_stop(struct fabric *fabric)
{
	g_autofree struct recorder *recorder = g_steal_pointer(&fabric->recorder);

	if (!recorder)
		return;
	g_hash_table_unref(recorder->posted);
	g_hash_table_unref(recorder->callers);
	g_hash_table_unref(recorder->counts);
	g_ptr_array_unref(recorder->in_order);
	g_hash_table_unref(recorder->points);
	g_hash_table_unref(recorder->stacks);
	g_free(recorder->last_calls);
}

void recorder_forget_client(struct client *client)
{
	if (client->host->fabric->recorder)
		g_hash_table_remove(client->host->fabric->recorder->callers, client);
}

static json_t *use_to_json(const struct use *use)
{
	if (use->after)
		return json_pack("{si so}", "nth", 1, "after",
				 json_sprintf("%s:%" G_GUINT64_FORMAT, use->after, use->nth));
	return json_pack("{sI sb}", "nth", (json_int_t)use->nth, "long", use->is_long);
}

json_t *recorder_points(const struct fabric *fabric)
{
	const struct recorder *recorder = fabric->recorder;
	json_t *points = json_array();

	for (unsigned int i = 0; recorder && i < recorder->in_order->len; i++) {
		const struct point *point = recorder->in_order->pdata[i];
		json_t *description = json_copy(point->description);
		json_t *uses = json_array();

		for (unsigned int use = 0; use < point->use_count; use++)
			json_array_append_new(uses, use_to_json(&point->uses[use]));
		json_object_set_new(description, "uses", uses);
		json_array_append_new(points, description);
	}
	return json_pack("{so sb}", "points", points, "cut_short", recorder && recorder->cut_short);
}
