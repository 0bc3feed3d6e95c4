#include "ipc/directory.h"

#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/user.h"

static int remove_below(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	if (walk->level)
		remove(path);
	return 0;
}

void directory_empty(const char *path)
{
	nftw(path, remove_below, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void directory_default_parent(char path[static 32])
{
	snprintf(path, 32, "/tmp/weft-%u", true_user());
	/* The choice depends on no variable, so all of a user's commands find the same fabrics. */
	if (access("/tmp", W_OK) && access(path, W_OK) && !access("/dev/shm", W_OK))
		snprintf(path, 32, "/dev/shm/weft-%u", true_user());
}

void directory_remove(const char *path)
{
	char parent[32];

	directory_empty(path);
	rmdir(path);
	directory_default_parent(parent);
	if (!strncmp(path, parent, strlen(parent)) && path[strlen(parent)] == '/')
		rmdir(parent);
}
