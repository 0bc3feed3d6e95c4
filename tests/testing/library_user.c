/* Uses libweft-test well and badly. test_test_tools.py runs it, and checks what it is told. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "testing/weft-test.h"

static int status_of(pid_t child)
{
	int status;

	assert_true(child > 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void a_program_gets_its_host_and_its_words(void **state)
{
	const char *script = "[ $WEFT_HOST/$#/\"$1/$2\" = 'h3/2/a; b/' ] && exit 7";

	assert_int_equal(status_of(weft_start("h3", "sh", "-c", script, "sh", "a; b", "", NULL)),
			 7);
	assert_int_equal(status_of(weft_start("h9", "true", NULL)), 125);
	assert_int_equal(status_of(weft_start("h2", "no-such-program", NULL)), 127);
}

static void a_fault_has_struck_when_the_call_returns(void **state)
{
	pid_t server = weft_start("h2", "rping", "-s", NULL);

	assert_int_equal(weft_wait("--timeout 1min  listening h%d:%d", 2, 7174), 0);
	assert_int_equal(weft_fault("power-off %s", "h2"), 0);
	assert_int_equal(weft_wait("--timeout 1ms listening h2:7174"), -1);
	assert_int_equal(status_of(server), -SIGKILL);
}

static void mistakes_fail(void **state)
{
	assert_int_equal(weft_fault("crahs h2"), -1);
	assert_int_equal(weft_fault(" "), -1);
	assert_int_equal(weft_wait("nothing"), -1);
	signal(SIGCHLD, SIG_IGN);
	assert_int_equal(weft_fault("clear"), -1);
	signal(SIGCHLD, SIG_DFL);
	setenv("PATH", "/nowhere", true);
	assert_int_equal(weft_fault("clear"), -1);
}

static void nothing_works_outside_a_fabric(void **state)
{
	assert_int_equal(weft_fault("power-off h2"), -1);
	assert_int_equal(weft_wait("active h1"), -1);

	pid_t none = weft_start("h2", "true", NULL);

	assert_true(none < 0);
	assert_int_equal(kill(none, 0), -1);
	assert_int_equal(errno, ESRCH);
}

int main(void)
{
	const struct CMUnitTest inside[] = {
		cmocka_unit_test(a_program_gets_its_host_and_its_words),
		cmocka_unit_test(a_fault_has_struck_when_the_call_returns),
		cmocka_unit_test(mistakes_fail),
	};
	const struct CMUnitTest outside[] = { cmocka_unit_test(nothing_works_outside_a_fabric) };

	return weft_present() ? cmocka_run_group_tests(inside, NULL, NULL)
			      : cmocka_run_group_tests(outside, NULL, NULL);
}
