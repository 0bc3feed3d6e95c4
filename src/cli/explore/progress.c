#include "cli/explore/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/explore/report.h"

enum {
	TERMINAL_MICROSECONDS = G_USEC_PER_SEC / 5,
	LOG_MICROSECONDS = 10 * G_USEC_PER_SEC,
};

static bool is_terminal(void)
{
	return isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb");
}

void progress_clear(void)
{
	if (is_terminal())
		fputs("\r\033[K", stderr);
}

static void add_time_left(GString *line, const struct progress *progress,
			  const struct search *search, gint64 now)
{
	double pace = (double)(now - progress->start) / search->tried;
	double seconds = MIN(pace * (search->planned - search->tried), progress->deadline - now) /
			 G_USEC_PER_SEC;

	if (seconds < 100)
		g_string_append_printf(line, ", about %.0f s left", MAX(seconds, 1));
	else
		g_string_append_printf(line, ", about %.0f min left", seconds / 60);
}

void progress_show(struct progress *progress, const struct search *search)
{
	gint64 now = g_get_monotonic_time();

	while (progress->announced < search->findings->len) {
		const struct finding *finding = search->findings->pdata[progress->announced++];
		g_autofree char *headline = finding_headline(finding->best->detail);

		progress_clear();
		warn_user("found: %s", headline);
	}
	if (now - MAX(progress->shown_at, progress->start) <
	    (is_terminal() ? TERMINAL_MICROSECONDS : LOG_MICROSECONDS))
		return;

	g_autoptr(GString) line = g_string_new(NULL);

	g_string_printf(line, "weft: %u of %u tried, %u found", search->tried, search->planned,
			search->findings->len);
	if (search->tried)
		add_time_left(line, progress, search, now);
	progress_clear();
	fprintf(stderr, "%s%s", line->str, is_terminal() ? "" : "\n");
	progress->shown_at = now;
}
