#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <weft-test.h>

#include "echo.h"

static void a_request_to_a_dead_host_fails(void **state)
{
	(void)state;
	assert_true(weft_start("h2", "./server", NULL) > 0);
	assert_int_equal(weft_wait("listening h2:7471"), 0);

	struct echo *echo = echo_connect("h2");

	assert_non_null(echo);
	assert_null(echo_ask(echo, 1, ECHO_FOREVER));
	assert_int_equal(weft_fault("power-off h2"), 0);
	assert_string_equal(echo_ask(echo, 2, ECHO_FOREVER), "transport retry counter exceeded");
	echo_close(echo);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(a_request_to_a_dead_host_fails) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
