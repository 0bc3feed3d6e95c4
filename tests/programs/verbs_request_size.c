/* Prints the size of a verb's request, for tests that make their own. */
#include <stdio.h>

#include "ipc/verbs.h"

int main(void)
{
	printf("%zu\n", sizeof(struct verbs_request));
	return 0;
}
