#include <gtest/gtest.h>
#include <weft-test.h>

#include "echo.h"

TEST(Echo, ARequestToACrashedHostTimesOut)
{
	if (!weft_present())
		GTEST_SKIP() << "only weft can crash a host";
	ASSERT_GT(weft_start("h2", "./server", nullptr), 0);
	ASSERT_EQ(weft_wait("listening h2:7471"), 0);

	struct echo *echo = echo_connect("h2");

	ASSERT_NE(echo, nullptr);
	EXPECT_STREQ(echo_ask(echo, 1, ECHO_FOREVER), nullptr);
	ASSERT_EQ(weft_fault("crash h2"), 0);
	EXPECT_STREQ(echo_ask(echo, 2, 100), "no answer in time");
	echo_close(echo);
}
