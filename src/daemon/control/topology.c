/* The answer to `weft topology`. */
#include "daemon/control/private.h"

void handle_topology(struct fabric *fabric, struct request *request, json_t *arguments)
{
	g_autoptr(GString) text = g_string_new(NULL);

	if (json_is_true(json_object_get(arguments, "dot")))
		subnet_print_dot(fabric->subnet, text);
	else
		subnet_print(fabric->subnet, text);
	request_reply(request, json_pack("{so}", "text", json_text(text->str)));
}
