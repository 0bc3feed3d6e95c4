#include "cli/control.h"

#include <errno.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/places.h"
#include "ipc/advice.h"
#include "ipc/message.h"

int control_try(const char *directory)
{
	int socket = message_connect(directory);

	if (socket == -ENOENT || socket == -ECONNREFUSED || socket == -ECONNRESET)
		return -1;
	if (socket == -EPROTO)
		fail("cannot use the fabric in %s", directory);
	if (socket < 0)
		fail("cannot reach the fabric in %s: %s", directory, advice_on_connecting(socket));
	return socket;
}

int control_connect(void)
{
	const struct place *place = place_selected();
	int socket = control_try(place->directory);

	if (socket >= 0)
		return socket;

	g_auto(GStrv) running = places_survey();
	g_autofree char *list = g_strjoinv(", ", running);

	if (*running)
		fail("fabric %s is not running; name one that is with --fabric: %s", place->name,
		     list);
	fail("fabric %s is not running; `weft run` or `weft up` starts it", place->name);
}

bool control_send(int socket, json_t *request)
{
	if (!request)
		fail("the arguments must be UTF-8");

	char *text = json_dumps(request, JSON_COMPACT);
	struct message piece;
	int err = 0;

	json_decref(request);
	for (size_t sent = 0, size = strlen(text); !err && sent < size; sent += piece.length) {
		message_init(&piece, MSG_JSON, text + sent, MIN(size - sent, MESSAGE_MAX_BODY));
		if (sent + piece.length < size)
			piece.header.flags = MESSAGE_MORE;
		err = message_send(socket, &piece);
	}
	free(text);
	return !err;
}

json_t *control_receive_with_fd(int socket, int *fd)
{
	g_autoptr(GString) text = g_string_new(NULL);
	struct message piece;

	do {
		if (message_receive(socket, &piece))
			return NULL;
		if (fd && piece.fd_count)
			*fd = message_take_fd(&piece, 0);
		message_close_fds(&piece);
		g_string_append_len(text, (const char *)piece.body, piece.length);
	} while (piece.header.flags & MESSAGE_MORE);
	return json_loadb(text->str, text->len, JSON_ALLOW_NUL, NULL);
}

json_t *control_receive(int socket)
{
	return control_receive_with_fd(socket, NULL);
}

json_t *control_check(json_t *answer)
{
	if (!answer)
		fail("the fabric's daemon ended before it answered");
	if (json_is_string(json_object_get(answer, "error")))
		fail("%s", text_in(answer, "error"));
	return answer;
}

json_t *control_call(int socket, json_t *request)
{
	return control_check(control_send(socket, request) ? control_receive(socket) : NULL);
}

json_t *control_ask(json_t *request)
{
	int socket = control_try(place_selected()->directory);
	json_t *answer = control_send(socket, request) ? control_receive(socket) : NULL;

	close(socket);
	return answer;
}

const char *text_in(const json_t *object, const char *name)
{
	const char *text = json_string_value(json_object_get(object, name));

	return text ? text : "";
}

json_int_t number_in(const json_t *object, const char *name)
{
	return json_integer_value(json_object_get(object, name));
}

bool flag_in(const json_t *object, const char *name)
{
	return json_is_true(json_object_get(object, name));
}
