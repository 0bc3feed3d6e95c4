/* What to tell the user when something that weft needs fails. Errors are negative errnos. */
#pragma once

/* For an error of message_connect(). */
const char *advice_on_connecting(int err);
/* For a failure to open, or to write through, /proc/thread-self/mem. */
const char *advice_on_mem_fd(int err);
/* For a failure of pidfd_open(). */
const char *advice_on_pidfd(int err);
/* For a failure to make, pass on or map a memfd. */
const char *advice_on_shared_memory(int err);
