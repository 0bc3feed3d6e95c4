/* The answer to `weft topology`. */
#include "daemon/fabric.h"
#include "daemon/request.h"

static void handle_topology(struct request *request, json_t *arguments)
{
	g_autoptr(GString) text = g_string_new(NULL);

	if (json_is_true(json_object_get(arguments, "dot")))
		subnet_print_dot(fabric.subnet, text);
	else
		subnet_print(fabric.subnet, text);
	request_reply(request, json_pack("{so}", "text", json_text(text->str)));
}

REQUEST(topology, handle_topology);
