/* Running the user's program as a child. */
#pragma once

#include "cli/membership.h"

/* Puts a library of this installation, such as "libweft-preload.so", into LD_PRELOAD. */
void program_preload(const char *library);
/*
 * Joins the selected fabric, and readies this process to start a program on a host of it. `host`
 * may be NULL, for the one that this process is on, or else the first.
 */
struct membership program_join(const char *host);
/* Has the programs that this process starts run on that host of the selected fabric. */
void program_place(const char *host);

/* Something to attend to while the program runs. */
struct program_watch {
	int fd;
	bool (*readable)(int fd); /* false: no more of it */
};

/*
 * Runs the program on the membership's host, and passes signals on to it. It inherits a copy of the
 * hold. `watch` may be NULL. Returns the status that waitpid() gives.
 */
int program_run(char **argv, const struct membership *membership,
		const struct program_watch *watch);

/* For a caller that forks by itself: the first comes before that, and the second in the child. */
void program_prepare(char **argv);
_Noreturn void program_execute(char **argv, const struct membership *membership, pid_t parent);

/* Runs the program in place of this process. */
_Noreturn void program_become(char **argv);

/* Returns the program's exit status, or dies of the signal that it died of. */
int program_exit_status(int wait_status);
