/* What a process has mapped. A memory handle ignores protections, so they are checked here. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * Whether every byte of a range is mapped for reading, and if asked for writing, by the text of
 * `path`, which is a /proc/PID/maps. Touches no page of the range.
 */
bool maps_allow(const char *path, uint64_t address, uint64_t length, bool write);

/* The file that is mapped at an address, and the offset in it. False if there is none. */
bool maps_locate(const char *path, uint64_t address, char file[PATH_MAX], uint64_t *offset);
