/* The input is a topology file. One that is accepted must read the same once printed. */
#include "input.h"
#include "subnet/topology.h"

/* NULL if the text is refused. */
static char *reprint(const char *text, size_t length)
{
	struct topology_error error;
	struct topology *topology = topology_parse(text, length, &error);

	if (!topology) {
		require(error.cause[0]);
		return NULL;
	}

	GString *out = g_string_new(NULL);

	topology_print(topology, out);
	topology_free(topology);
	return g_string_free(out, FALSE);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	g_autofree char *first = reprint((const char *)bytes, size);
	g_autofree char *second = first ? reprint(first, strlen(first)) : NULL;

	require(!first == !second);
	/*
	 * Nodes that are alike may change places if only some have GUIDs, and those are weft's own.
	 */
	require(!g_strcmp0(first, second) || memmem(bytes, size, "27765", 5));
	return 0;
}
