/* Answers one client, until it is killed. */
#include <err.h>

#include "echo.h"

int main(void)
{
	struct echo *echo = echo_accept();

	if (!echo)
		err(1, "cannot accept a client");
	for (;;) {
		const char *failure = echo_answer(echo);

		if (failure)
			errx(1, "%s", failure);
	}
}
