#include "cli/capture.h"

#include <unistd.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/fabric_options.h"
#include "cli/places.h"
#include "cli/status.h"

/* NULL unless the capture has failed. */
static char *failure(json_t *status)
{
	json_t *capture = json_object_get(status, "capture");

	if (!json_object_get(capture, "error"))
		return NULL;
	return g_strdup_printf("the capture stopped after %lld packets: %s",
			       number_in(capture, "packets"), text_in(capture, "error"));
}

void capture_warn_if_cut_short(void)
{
	int socket = option_capture() ? control_try(place_selected()->directory) : -1;

	if (socket < 0)
		return;

	json_auto_t *status = control_send(socket, json_pack("{ss}", "request", "status"))
				      ? control_receive(socket)
				      : NULL;
	g_autofree char *text = failure(status);

	if (text)
		warn_user("%s", text);
	close(socket);
}

static void print_capture(json_t *status, GString *out)
{
	g_autofree char *text = failure(status);

	if (text)
		g_string_append_printf(out, "\n%s\n", text);
}

STATUS_SECTION(capture, 60, print_capture);
