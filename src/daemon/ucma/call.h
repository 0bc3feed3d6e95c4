/* One command of a program, as its handler gets it. */
#pragma once

#include "daemon/ucma/state.h"

/* Its size has been checked. `id` is the one it names, if it names one. */
struct ucma_call {
	struct device_call *device_call;
	struct ucma_file *file;
	struct ucma_id *id;
	const void *command;
	struct foreseen_answer
		*answer; /* if not NULL, takes the response in place of the program */
};

/* Copies the response to `address` in the program. 0 or a negative errno, as a handler returns. */
int ucma_respond(const struct ucma_call *call, uint64_t address, const void *response, size_t size);
