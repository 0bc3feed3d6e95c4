/* What a process has mapped. A mem_fd ignores protections, so they are checked here. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct reach {
	uint64_t end;
	bool shared; /* some mapping on the way there is MAP_SHARED */
};

/*
 * Opens the maps file of a process, given as "self" or as its pid; -1 if that fails. It is that of
 * the first living thread, since the main one has no mappings once it has called pthread_exit().
 * Threads that share the descriptor must take turns.
 */
int maps_open(const char *process);
/* False for -1, and once the file's thread has ended, unless that is the main thread. */
bool maps_is_readable(int maps);
/* Whether the kernel looks up single mappings, as from Linux 6.11. Else the whole list is read. */
bool maps_has_lookup(int maps);

/*
 * How far memory is mapped for reading, or if asked for writing, from `address` on. It looks no
 * further than the mapping that holds `goal` - 1. No page is touched.
 */
struct reach maps_reach(int maps, uint64_t address, uint64_t goal, bool write);

/*
 * Whether every page of the range is present and belongs to no file or shared memory, according to
 * /proc/PID/pagemap. That costs the same however many mappings there are.
 */
bool pages_are_private(int pagemap, uint64_t address, uint64_t end);

/* Whether some of this process's range is a shared mapping of a file that is not kept in memory. */
bool maps_shares_disk_file(uint64_t address, uint64_t end);

struct mapped_file {
	char name[PATH_MAX];
	dev_t device;
	ino_t inode;
	uint64_t offset; /* of the address that was asked for */
	bool shared;
};

/* The file of which the whole range is one run, by the maps file at `path`. False if there is none.
 */
bool maps_find_file(const char *path, uint64_t address, uint64_t end, struct mapped_file *file);
