/* What the daemon needs descriptors for, so that `weft doctor` can say how far a limit goes. */
#pragma once

enum {
	/* Never given to programs: see daemon/core/descriptors.h. */
	DESCRIPTORS_RESERVED = 16,
	/* The most that the daemon has open with no program, --wire and --capture included. */
	DESCRIPTORS_OF_DAEMON = 16,
	/*
	 * For a program that has a `weft run` and a host to itself, and has opened the device, a
	 * completion channel and an rdma_cm channel. The mem_fds of posters are not counted: the
	 * daemon closes those when it is short.
	 */
	DESCRIPTORS_PER_PROGRAM = 16,
};
