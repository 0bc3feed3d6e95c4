#include "cli/faults.h"

#include <unistd.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/fabric_options.h"
#include "cli/observe.h"
#include "cli/places.h"
#include "cli/status.h"
#include "proc/resident.h"

/* This process and its ancestors, which its faults spare. */
static json_t *lineage(void)
{
	json_t *names = json_array();
	struct resident process = { .parent = getpid() };

	while (json_array_size(names) < MAX_SPARED && resident_read(&process, process.parent)) {
		struct process_name name = resident_name(&process);

		json_array_append_new(names, json_pack("[II]", (json_int_t)name.start_time,
						       (json_int_t)name.own_pid));
	}
	return names;
}

/* Of a fault, or of the answer to one. */
static void print_warnings(const json_t *object)
{
	json_t *warning;
	size_t i;

	json_array_foreach(json_object_get(object, "warnings"), i, warning)
		warn_user("%s", json_string_value(warning));
}

static json_t *fault_request(char *const *specs, unsigned int count, bool hold)
{
	json_t *texts = json_array();

	for (unsigned int i = 0; i < count; i++) {
		g_autofree char *valid = g_utf8_make_valid(specs[i], -1);

		json_array_append_new(texts, json_string(valid));
	}
	return json_pack("{ss so sb ss* so}", "request", "fault", "specs", texts, "hold", hold,
			 "observers", observe_ids(), "spared", lineage());
}

char *faults_give(struct given_faults *given, const GPtrArray *specs)
{
	given->socket = specs ? control_try(place_selected()->directory) : -1;
	if (!specs)
		return NULL;

	json_auto_t *options = options_to_json();
	json_auto_t *answer =
		control_send(given->socket, fault_request((char **)specs->pdata, specs->len, true))
			? control_receive(given->socket)
			: NULL;

	if (!answer || json_object_get(answer, "error")) {
		close(given->socket);
		return g_strdup(answer ? text_in(answer, "error") : "the fabric has ended");
	}
	given->owner = number_in(answer, "owner");
	if (json_object_get(answer, "seed") && !json_object_get(options, "seed"))
		warn_user("random faults follow --seed %s", text_in(answer, "seed"));
	return NULL;
}

bool fault_has_fired(const json_t *fault, const char *label)
{
	if (json_object_get(fault, "failure"))
		warn_user("%s '%s' failed: %s", label, text_in(fault, "spec"),
			  text_in(fault, "failure"));
	else if (!number_in(fault, "fired"))
		warn_user("%s '%s' never fired", label, text_in(fault, "spec"));
	return number_in(fault, "fired");
}

json_t *faults_expected(json_int_t observer)
{
	json_auto_t *answer = control_ask(
		json_pack("{ss sI}", "request", "expected_faults", "observer", observer));

	return json_incref(json_object_get(answer, "faults"));
}

bool faults_have_all_fired(json_int_t observer)
{
	json_auto_t *faults = faults_expected(observer);
	bool all = json_array_size(faults);
	json_t *fault;
	size_t i;

	if (!all)
		warn_user("--require-faults: %s",
			  faults ? "the job gave no fault, by --fault or by `weft fault`"
				 : "the fabric has ended");
	json_array_foreach(faults, i, fault)
		all &= fault_has_fired(fault, "--require-faults:");
	return all;
}

void faults_withdraw(struct given_faults *given, bool warn)
{
	if (given->socket < 0)
		return;

	json_auto_t *answer = control_ask(
		json_pack("{ss sI}", "request", "withdraw_faults", "owner", given->owner));
	json_t *fault;
	size_t i;

	json_array_foreach(json_object_get(answer, "faults"), i, fault) {
		if (warn)
			fault_has_fired(fault, "--fault");
		print_warnings(fault);
	}
	close(given->socket);
}

static void print_faults(json_t *status, GString *out)
{
	struct table *table = table_new("FAULT\tSTATE\tFIRED\tPACKETS");
	json_t *fault;
	size_t i;

	json_array_foreach(json_object_get(status, "faults"), i, fault) {
		g_autoptr(GString) packets = g_string_new(NULL);
		const char *effect;
		json_t *count;

		json_object_foreach(json_object_get(fault, "packets"), effect, count)
			if (json_integer_value(count))
				g_string_append_printf(packets, "%s%lld %s",
						       packets->len ? ", " : "",
						       json_integer_value(count), effect);
		table_add(table, "%s\t%s\t%lld\t%s", text_in(fault, "spec"),
			  text_in(fault, "state"), number_in(fault, "fired"), packets->str);
	}
	table_finish(table, out);
}

STATUS_SECTION(faults, 50, print_faults);

static int run(int count, char **operands)
{
	g_autofree char *spec = g_strjoinv(" ", operands);

	if (!count)
		fail_usage("name a fault, such as `weft fault crash h1`");

	json_auto_t *answer = control_call(control_connect(), fault_request(&spec, 1, false));

	if (json_is_true(json_object_get(answer, "needless")))
		warn_user("`%s` changed nothing: that was so already", spec);
	print_warnings(answer);
	return 0;
}

COMMAND(fault, .order = 70, .usage = "[OPTIONS] SPEC",
	.summary = "make a host, a link or an adapter fail, or mend it",
	.details =
		"In SPEC, H is a host and S a switch. D is H or H/DEVICE, and T is D or D:PORT.\n"
		"\n"
		"A fault is one of these:\n"
		"  kill H [program=NAME]                  kill the host's RDMA programs\n"
		"  crash H | resume H                     stop its CPU while its adapter lives, or let it go on\n"
		"  power-off H|S | power-on H|S           cut the power, or restore it\n"
		"  reboot H                               cut the power for a moment\n"
		"  link-down T|S:PORT | link-up T|S:PORT  pull cables, or plug them in\n"
		"  partition T,T... T,T... [oneway]       drop all packets between two groups\n"
		"  lossy T SETTING...                     spoil packets at random; the settings are listed below\n"
		"  drop T opcode=NAME [nth=N]             drop packets of one kind, such as ACK, SEND or REP\n"
		"  mtu T|S:PORT size=1024                 lose longer packets\n"
		"  gid-move T | lid-change T              change a port's GID table, or its LID\n"
		"  address-change T                       make a bonded interface fail over\n"
		"  qp-error T [qp=N]                      make a QP fail, or every QP\n"
		"  cq-overrun D [cq=N]                    make a CQ overrun\n"
		"  device-fatal D | device-remove D       reset an adapter, or unplug it\n"
		"  fail D call=VERB [nth=N] [errno=E]     make a call fail\n"
		"  memlock H [limit=8MiB]                 count regions and queues against `ulimit -l`\n"
		"  clear [SPEC]                           end one fault, or all of links, packets, calls and devices\n"
		"\n"
		"The settings of lossy are drop=1%, duplicate=1%, reorder=1%, corrupt=1%, delay=5ms,\n"
		"jitter=1ms and rate=1Gb/s.\n"
		"\n"
		"Any fault may end in a trigger:\n"
		"  after=2s                               strike after that time\n"
		"  after=1000msgs | after=64KiB           strike after so many requests, or bytes\n"
		"  after=ibv_reg_mr:3 | after=WRITE:2     strike at the Nth call or message of that kind\n"
		"  by=T | to=T                            count only what T does, or what is sent to T\n"
		"  lost | cut | unacked                   lose the last message counted, part of it, or its ACK\n"
		"\n"
		"`weft status` shows how often each fault has fired.",
	.examples = "weft fault crash h2\n"
		    "weft fault link-down s1:3 after=2s\n"
		    "weft fault partition h1 h2 after=10msgs unacked by=h1\n"
		    "weft fault lossy h1 drop=2% reorder=1%\n",
	.takes_operands = true, .run = run);
