/* What weft's own tests call before they check that something has not happened. */
#include "preload/objects/process.h"

/*
 * Returns once the daemon has done all that any process had asked of it, and only timers are left.
 * Deferred payloads stay where they are. Returns 0 or an errno.
 */
EXPORT int weft_barrier(void)
{
	struct process *process = process_get();
	struct call call;

	if (!process)
		return errno;
	call_init(&call, VERBS_BARRIER, NO_OBJECT, CALL_SITE);
	return verb_result(call_daemon(process, &call));
}
