/*
 * Each line of the input is a fault, as a user words it. One that is refused says why, and suggests
 * only what is valid. Those that are accepted strike a connection with requests under way, each of
 * which must still complete once and in order.
 */
#include "daemon/fault/registry.h"
#include "daemon/fault/suggestion.h"
#include "daemon/model/power.h"
#include "input.h"
#include "support/adapter_rig.h"

#define SUGGESTION "; did you mean `"
/* Enough for a request to use up its retries. */
#define RETRIES_END ((RIG_RETRIES + 2) * (UINT64_C(4096) << RIG_TIMEOUT))

enum {
	MOST_LINES = 8,
	LENGTH = 3000, /* three packets */
};

static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					      IBV_WR_SEND, IBV_WR_RDMA_WRITE };

/* Only for reading faults. It has what the rig's fabric lacks: RoCE, and hosts of two adapters. */
static struct fabric *rails;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	static const struct module *const no_modules[] = { NULL };
	struct fabric_config config = { .options.link = SUBNET_ROCE, .modules = no_modules };

	config.loop = loop_new(&monotonic_clock);
	config.log = event_log_new(config.loop);
	rails = fabric_new(&config, topology_generate(3, 2, 1), NULL);
	require(rails != NULL);
	return 0;
}

static void require_valid(const char *text)
{
	g_autoptr(GString) error = g_string_new(NULL);
	struct fault_spec spec;

	require(fault_spec_parse(rails, &spec, text, error) && g_str_equal(spec.text, text));
	fault_spec_clear(&spec);
}

static void check_refusal(GString *error)
{
	require(error->len > 0);
	suggestion_complete(rails, error);

	char *lead = g_strrstr(error->str, SUGGESTION);

	if (lead && g_str_has_suffix(lead + strlen(SUGGESTION), "`?"))
		require_valid(g_string_truncate(error, error->len - 2)->str + (lead - error->str) +
			      strlen(SUGGESTION));
}

static bool is_accepted(const char *line)
{
	g_autoptr(GString) error = g_string_new(NULL);
	struct fault_spec spec;

	if (!fault_spec_parse(rails, &spec, line, error)) {
		check_refusal(error);
		return false;
	}
	require_valid(spec.text);
	require(!spec.trigger.kind == !spec.trigger.count);
	for (enum chance chance = 0; chance < CHANCES; chance++)
		require(spec.chances[chance] >= 0 && spec.chances[chance] <= 1);
	fault_spec_clear(&spec);
	return true;
}

static void give(struct adapter_rig *rig, const char *line)
{
	g_autoptr(GString) error = g_string_new(NULL);
	struct fault_spec spec;

	if (!fault_spec_parse(rig->fabric, &spec, line, error) ||
	    !fault_add(rig->fabric->faults, &spec, NULL, error))
		require(error->len > 0);
	rig_pass(rig, 0);
}

/* A fault may have ended the program on h1, and freed its objects. */
static bool sender_lives(const struct adapter_rig *rig)
{
	return rig->fabric->hosts[0].clients.length > 0;
}

static void check_completions(struct program *sender, uint32_t posted)
{
	const struct cqe *cqe;
	uint32_t completed = 0;
	bool failed = false;

	while ((cqe = program_poll(sender))) {
		require(cqe->ordinal == completed++ && (cqe->status || !failed));
		failed |= cqe->status;
	}
	require(completed == posted || sender->cq->overrun);
}

static void strike_traffic(char **lines)
{
	void *state;
	uint32_t posted = 0;

	require(!adapter_rig_set_up(&state));

	struct adapter_rig *rig = rig_connected(&state);

	program_post_receive(&rig->b);
	program_post_receive(&rig->b);
	for (char **line = lines; *line; line++)
		give(rig, *line);
	while (posted < G_N_ELEMENTS(opcodes) && sender_lives(rig))
		program_post(&rig->a, opcodes[posted++], &rig->b, LENGTH);
	rig_pass(rig, MILLISECOND);
	give(rig, "clear");
	for (unsigned int i = 0; i < rig->fabric->host_count; i++)
		host_set_state(&rig->fabric->hosts[i], HOST_RUNNING);
	rig_pass(rig, RETRIES_END);
	if (sender_lives(rig))
		check_completions(&rig->a, posted);
	adapter_rig_tear_down(&state);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)bytes : "", size);
	g_auto(GStrv) lines = g_strsplit(text, "\n", MOST_LINES);
	bool all_accepted = true;

	for (char **line = lines; *line; line++)
		all_accepted &= is_accepted(*line);
	/* A fabric takes long to make, so most of the time is left to the parser. */
	if (all_accepted && *lines)
		strike_traffic(lines);
	return 0;
}
