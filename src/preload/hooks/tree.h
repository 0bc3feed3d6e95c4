/* Leads RDMA's paths in /sys and /dev to the tree that the daemon keeps for this host. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
	TREE_PATH_SIZE = 1024
};

/*
 * These return the path to use: `path` itself, or one made in `buffer`. A relative one starts at
 * `directory`, as in openat(). They keep errno.
 */
const char *tree_path(int directory, const char *path, char buffer[static TREE_PATH_SIZE]);
#define IN_TREE_AT(directory, path) tree_path(directory, path, (char[TREE_PATH_SIZE]){ 0 })
#define IN_TREE(path) IN_TREE_AT(AT_FDCWD, path)
/* For a caller that only reads the names in a directory. */
const char *tree_path_to_list(int directory, const char *path, char buffer[static TREE_PATH_SIZE]);
/* For a pattern of glob(). */
const char *tree_pattern(const char *path, char buffer[static TREE_PATH_SIZE]);

/* Where the present version of an open file of the tree is; NULL for any other descriptor. */
const char *tree_path_of_file(int fd, char buffer[static TREE_PATH_SIZE]);

/* Says that this has become the working directory. */
void tree_note_directory(const char *path);

/* How much of a path's start programs must not see: 0 unless it is in the tree. */
size_t tree_prefix_length(const char *path);
/* Takes that off, in place, from a path that libc has made. Takes NULL. */
char *tree_hide(char *path);

/* NAME if the path is /dev/infiniband/NAME, else NULL. */
const char *tree_device_name(const char *path);
