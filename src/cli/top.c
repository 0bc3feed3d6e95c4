/* `weft top`: the fabric's status, once a second, with rates. */
#include <curses.h>
#include <locale.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/events.h"
#include "cli/places.h"
#include "cli/status.h"

enum {
	PERIOD = G_USEC_PER_SEC,
	EVENTS_SHOWN = 8,
};

struct sample {
	json_t *status; /* NULL while the fabric is not running */
	gint64 time;
};

/* A port now, and a sample ago. */
struct port_pair {
	json_t *now;
	json_t *before;
	double seconds;
};

static const char *const retry_counters[] = { "local_ack_timeout_err", "packet_seq_err",
					      "rnr_nak_retry_err", NULL };
static const char *const error_counters[] = { "req_cqe_error", "resp_cqe_error", NULL };

static json_int_t counter(json_t *port, const char *name)
{
	return number_in(json_object_get(port, "counters"), name);
}

static json_int_t sum(json_t *port, const char *const *names)
{
	json_int_t total = 0;

	for (; *names; names++)
		total += counter(port, *names);
	return total;
}

/* Counters can be reset, and then go back. */
static double rate(const struct port_pair *port, const char *name)
{
	json_int_t change = counter(port->now, name) - counter(port->before, name);

	return port->before && change > 0 ? change / port->seconds : 0;
}

static json_int_t count_qps(json_t *processes, const char *device)
{
	json_int_t count = 0;
	json_t *process;
	json_t *qp;
	size_t i;
	size_t j;

	json_array_foreach(processes, i, process)
		json_array_foreach(json_object_get(process, "qps"), j, qp)
			count += g_str_equal(text_in(qp, "device"), device);
	return count;
}

static void add_port(struct table *table, json_t *host, const struct port_pair *port)
{
	json_t *processes = json_object_get(host, "processes");
	const char *device = text_in(port->now, "device");
	g_autofree char *label = status_device_label(host, device);
	g_autofree char *sent = g_format_size(4 * rate(port, "port_xmit_data"));
	g_autofree char *received = g_format_size(4 * rate(port, "port_rcv_data"));

	table_add(table, "%s\t%s\t%s\t%s\t%zu\t%lld\t%s\t%s\t%.0f\t%lld\t%lld", label,
		  text_in(host, "state"), text_in(port->now, "state"), text_in(port->now, "peer"),
		  json_array_size(processes), count_qps(processes, device), sent, received,
		  rate(port, "port_xmit_packets"), sum(port->now, retry_counters),
		  sum(port->now, error_counters));
}

static json_t *element(json_t *object, const char *array, size_t index)
{
	return json_array_get(json_object_get(object, array), index);
}

/* A large fabric's idle hosts would push all else off the screen. */
static bool is_notable(json_t *host, json_t *port)
{
	return element(host, "processes", 0) || !g_str_equal(text_in(host, "state"), "running") ||
	       !g_str_equal(text_in(port, "state"), "active");
}

static size_t count_ports(json_t *hosts)
{
	size_t count = 0;
	json_t *host;
	size_t i;

	json_array_foreach(hosts, i, host)
		count += json_array_size(json_object_get(host, "ports"));
	return count;
}

static void describe_ports(const struct sample *now, const struct sample *before, GString *out)
{
	struct table *table = table_new(
		"HOST\tSTATE\tLINK\tTO\tPROCS\tQPS\tSENT/s\tRECEIVED/s\tPKTS/s\tRETRIES\tERRORS");
	struct port_pair pair = { .seconds = (now->time - before->time) / 1e6 };
	json_t *hosts = json_object_get(now->status, "hosts");
	bool show_all = count_ports(hosts) <= (size_t)LINES / 3;
	unsigned int hidden = 0;
	json_t *host;
	size_t i;
	size_t j;

	json_array_foreach(hosts, i, host) {
		json_array_foreach(json_object_get(host, "ports"), j, pair.now) {
			pair.before = element(element(before->status, "hosts", i), "ports", j);
			if (show_all || is_notable(host, pair.now))
				add_port(table, host, &pair);
			else
				hidden++;
		}
	}
	table_finish(table, out);
	if (hidden)
		g_string_append_printf(out, "(%u active ports of hosts with no process)\n", hidden);
}

static void describe_events(int socket, GString *out)
{
	g_string_append(out, "\nLATEST EVENTS\n");
	control_send(socket, json_pack("{ss si}", "request", "events", "last", EVENTS_SHOWN));
	for (;;) {
		json_auto_t *entry = control_receive(socket);

		if (!entry || json_object_get(entry, "end"))
			return;

		g_autofree char *line = event_line(entry);

		g_string_append_printf(out, "%s\n", line);
	}
}

/* Replaces the sample, and returns the screen's lines. A new connection finds a new daemon too. */
static GStrv take_sample(struct sample *last)
{
	const struct place *place = place_selected();
	g_autoptr(GString) text = g_string_new(NULL);
	int socket = control_try(place->directory);
	struct sample sample = { 0 };

	if (socket >= 0 && control_send(socket, json_pack("{ss}", "request", "status")))
		sample.status = control_receive(socket);
	sample.time = g_get_monotonic_time();
	if (sample.status) {
		status_describe_fabric(sample.status, text);
		describe_ports(&sample, last, text);
		status_describe_sections(sample.status, text);
		describe_events(socket, text);
	} else {
		g_string_printf(text, "waiting for fabric %s to start\n", place->name);
	}
	close(socket);
	json_decref(last->status);
	*last = sample;
	return g_strsplit(text->str, "\n", 0);
}

/* A table's headings are the line after a blank one. */
static void draw(char **lines, int first)
{
	erase();
	for (int row = 0; row < LINES - 1 && lines[first + row]; row++) {
		const char *line = lines[first + row];
		bool heading = !(first + row) || !*lines[first + row - 1];
		const char *end =
			g_utf8_offset_to_pointer(line, MIN(g_utf8_strlen(line, -1), COLS));

		attrset(heading ? A_BOLD : A_NORMAL);
		mvaddnstr(row, 0, line, end - line);
	}
	attrset(A_REVERSE);
	mvaddnstr(LINES - 1, 0, " q: quit   arrows, PgUp, PgDn: scroll ", COLS - 1);
	refresh();
}

static int scroll_of(int key)
{
	switch (key) {
	case KEY_DOWN:
		return 1;
	case KEY_UP:
		return -1;
	case KEY_NPAGE:
		return LINES - 1;
	case KEY_PPAGE:
		return 1 - LINES;
	default:
		return 0;
	}
}

static void leave_screen(void)
{
	endwin();
}

static int run(int count, char **operands)
{
	struct sample sample = { 0 };
	g_auto(GStrv) lines = NULL;
	int first = 0;

	/* What is wrong with the fabric is said before the screen is taken. */
	close(control_try(place_selected()->directory));
	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
		fail("top needs a terminal; `weft status --json` is for scripts");
	setlocale(LC_CTYPE, "");
	if (!newterm(NULL, stdout, stdin))
		fail("TERM names no terminal that is known here");
	atexit(leave_screen);
	cbreak();
	noecho();
	curs_set(0);
	keypad(stdscr, true);
	for (int key = 0; key != 'q' && isatty(STDIN_FILENO); key = getch()) {
		if (!lines || g_get_monotonic_time() >= sample.time + PERIOD) {
			g_strfreev(lines);
			lines = take_sample(&sample);
		}
		first = MAX(0, MIN(first + scroll_of(key), (int)g_strv_length(lines) - LINES));
		draw(lines, first);
		timeout(MAX(0, sample.time + PERIOD - g_get_monotonic_time()) / 1000 + 1);
	}
	json_decref(sample.status);
	return 0;
}

COMMAND(top, .order = 55, .usage = "[OPTIONS]",
	.summary = "show hosts, links, QPs, rates, retries and faults, live",
	.details = "It waits for a fabric that is not running, and does not keep one alive.\n"
		   "The arrow and page keys scroll, and q quits.",
	.examples = "weft top\n"
		    "weft top --fabric lab\n",
	.run = run);
