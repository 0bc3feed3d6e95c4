/*
 * Silencing a host's TCP sockets. The warden takes a copy of each, so that the death of its process
 * closes nothing, and has the kernel drop all that comes for it.
 */
#pragma once

#include "warden/captives.h"

/* Zeroed, it has no sockets. */
struct silence {
	GHashTable *sockets; /* by inode */
};

/*
 * Silences the sockets of the captives, and names in `warnings` those that it cannot. With
 * `for_good`, the captives will never use them again, and closing one will tell its peer nothing.
 */
void silence_begin(struct silence *silence, const struct captives *captives, bool for_good,
		   GPtrArray *warnings);
/* Gives the sockets back as they were. */
void silence_undo(struct silence *silence);
/* Closes them. A peer that sends then gets a reset, as from a machine that has rebooted. */
void silence_forget(struct silence *silence);
/* After silence_begin(), calls `visit` with each socket. */
void silence_each(const struct silence *silence, void (*visit)(int fd));
