/* A fabric's directory. Whoever holds its flock owns it: the daemon, or one about to start it. */
#pragma once

/* So that nothing but a fabric is ever taken for a stale one, and removed. */
#define FABRIC_DIRECTORY_SUFFIX ".weft-fabric"

/* The descriptors that the daemon starts with. */
enum {
	DAEMON_DIRECTORY_FD = 3, /* locked */
	DAEMON_STARTER_FD = 4,	 /* a control connection, whose first request is "create" */
};

/* Removes all that is in the directory, following no link. */
void directory_empty(const char *path);
/* Removes it, and then the default parent if it was the last thing there. */
void directory_remove(const char *path);
/* Writes /tmp/weft-UID; or /dev/shm/weft-UID where /tmp is read-only, as in some containers. */
void directory_default_parent(char path[static 32]);
