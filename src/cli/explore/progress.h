/* How far exploring has come, on standard error. */
#pragma once

#include "cli/explore/search.h"

struct progress {
	gint64 start;	 /* of the search */
	gint64 deadline; /* of its budget */
	gint64 shown_at;
	unsigned int announced; /* findings */
};

/* Names new findings. On a terminal it keeps one line up to date; else it prints one now and then.
 */
void progress_show(struct progress *progress, const struct search *search);
/* Takes that line off the terminal. */
void progress_clear(void);
