/*
 * Writes a host's tree, and remembers what is there, so that only a change costs a system call.
 * A *pass* puts all that belongs below some path, and a sweep then removes whatever else is there.
 */
#pragma once

#include "daemon/model/module.h"

struct host_tree {
	char *top;	     /* its directory */
	GHashTable *entries; /* by their paths from there, which begin with a slash */
	unsigned int pass;
	bool complete; /* every directory and file has been made */
	int error;     /* the first since it was cleared */
};

/* A directory of a host's tree. */
struct place {
	struct host_tree *tree;
	char path[256]; /* as programs see it */
};

struct host_tree *files_new(const struct host *host);
void files_free(struct host_tree *tree);

/* These two make the directory if it is not there. */
struct place enter(const struct host *host, const char *format, ...) G_GNUC_PRINTF(2, 3);
struct place enter_below(const struct place *place, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* A line of text. A reader sees the old text or the new, never a part. */
void put(const struct place *place, const char *name, const char *format, ...) G_GNUC_PRINTF(3, 4);
void put_bytes(const struct place *place, const char *name, const void *bytes, size_t size);
/* As the kernel prints GUIDs and GIDs: groups of two bytes between colons. */
void put_groups(const struct place *place, const char *name, const void *bytes, size_t size);
/* An absolute target leads out of the tree. */
void put_link(const struct place *place, const char *name, const char *target);
/* A relative link to a path of the tree, as the kernel would word it. */
void put_link_within(const struct place *place, const char *name, const char *path);
/* Whether this pass has put that name there. */
bool place_has(const struct place *place, const char *name);

void files_begin_pass(struct host_tree *tree);
/* Removes each path that begins with `prefix` and was not put in this pass. */
void files_sweep(struct host_tree *tree, const char *prefix);
