/* Starting a warden, which the daemon does, and `weft run` where the daemon cannot see. */
#pragma once

#include <sys/types.h>

/* The warden gets a copy of the socket, and no other descriptor. Its pid, or a negative errno. */
pid_t spawn_warden(const char *program, int socket);
