/* The stacks of traced threads. A stack is an array of frames, as source_stack() gives them. */
#pragma once

#include <jansson.h>

#include "cli/explore/tracer.h"

/* Of a thread that stands still for its tracer. It leaves out the thread's handler of a fault. */
json_t *stack_of_stopped(const struct thread *thread);
/* An array of stacks, taken a moment apart. It has fewer if the thread ends meanwhile. */
json_t *stack_sample(struct tracer *tracer, pid_t thread, unsigned int count);

/* A new object with the "program", "pid" and "host" of a process. */
json_t *process_describe(pid_t pid);

/* What tells one stack from another: the innermost `depth` of the user's frames, or else of all. */
char *stack_key(const json_t *stack, unsigned int depth);
/* An array of the frames' texts. Unless `whole`, it begins at the call that the user's code is in.
 */
json_t *stack_to_texts(const json_t *stack, bool whole);
