/* What a process has mapped. A memory handle ignores protections, so they are checked here. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * How far memory is mapped for reading, or if asked for writing, from `address` on. It looks no
 * further than the mapping that holds `goal` - 1. `path` is a /proc/PID/maps; no page is touched.
 */
uint64_t maps_reach(const char *path, uint64_t address, uint64_t goal, bool write);

/* The file that is mapped at an address, and the offset in it. False if there is none. */
bool maps_locate(const char *path, uint64_t address, char file[PATH_MAX], uint64_t *offset);
