/* Leads RDMA's paths in /sys and /dev to the tree that the daemon keeps for this host. */
#pragma once

#include <stdbool.h>

enum {
	TREE_PATH_SIZE = 1024
};

/* Returns the path to use: `path` itself, or one made in `buffer`. Keeps errno. */
const char *tree_path(const char *path, char buffer[static TREE_PATH_SIZE]);
#define IN_TREE(path) tree_path(path, (char[TREE_PATH_SIZE]){ 0 })

/* Says that this has become the working directory. */
void tree_note_directory(const char *path);

/* The reverse, in place, for a path that libc has made. Takes NULL. */
char *tree_hide(char *path);

/* NAME if the path is /dev/infiniband/NAME, else NULL. */
const char *tree_device_name(const char *path);
