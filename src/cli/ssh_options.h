/* OpenSSH's command line, as far as it has a meaning between the hosts of a fabric. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct ssh_options {
	char *host;	 /* without user and port */
	char *command;	 /* its words, joined by spaces; NULL for a shell */
	bool no_input;	 /* -n */
	bool background; /* -f */
	char forwarding; /* the letter of an option that asks for more than a command, or 0 */

	unsigned int connect_timeout; /* seconds; 0 if it was not given */
	unsigned int alive_interval;  /* the same */
	unsigned int alive_count;
};

/* False if the arguments start no session, as with -V, or are mistaken. */
bool ssh_options_read(struct ssh_options *options, int argc, char **argv);
