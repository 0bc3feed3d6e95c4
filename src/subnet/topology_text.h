/* A topology file, read but not yet checked as a whole. */
#pragma once

#include "subnet/topology_build.h"

struct text_node {
	struct topology_node *node;
	char *id; /* what the file's port lines call it */
	unsigned int line;
};

/* A port line. A cable usually has two, one at each end. */
struct text_link {
	struct topology_node *node;
	unsigned int port;
	char *peer_id;
	unsigned int peer_port;
	uint64_t peer_guid; /* or 0 */
	struct link_rate rate;
	bool has_rate;
	unsigned int line;
};

struct topology_text {
	GArray *nodes; /* struct text_node; owns the nodes that are not NULL */
	GArray *links; /* struct text_link */
};

/* Fills `text` even when it fails. */
bool topology_text_read(struct topology_text *text, const char *bytes, size_t length,
			struct topology_error *error);
void topology_text_clear(struct topology_text *text);

/* Always returns false. */
bool topology_fail(struct topology_error *error, unsigned int line, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
