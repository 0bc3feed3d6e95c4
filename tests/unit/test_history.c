/* What `weft sockets` remembers of its peers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "sockets/history.h"

uint64_t now(void)
{
	static uint64_t time;

	return ++time;
}

static union address peer_at(uint16_t port)
{
	return (union address){ .v4 = { AF_INET, htons(port), { htonl(0x7f010001) } } };
}

/* As in a process that is both ends, or a proxy. */
static void a_client_and_any_server_are_remembered_together(void **state)
{
	union address client = peer_at(0);

	for (uint16_t port = 1; port; port++) {
		union address server = peer_at(port);

		for (int i = 0; i < 2; i++) {
			assert_false(history_expects_short(&server));
			history_note_switch(&server, false);
			history_note_switch(&client, false);
			history_note_offer(&server, false);
		}
		assert_true(history_expects_short(&server));
		assert_true(history_knows_switch(&client));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_client_and_any_server_are_remembered_together),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
