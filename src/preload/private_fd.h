/*
 * Descriptors that the program knows nothing of. It may close one, as daemons close all, and get
 * the number again for a file of its own; so they are kept high, and known by their inode.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct private_fd {
	int fd;
	dev_t device;
	ino_t inode; /* 0 for no descriptor, so that a zeroed struct is none */
};

/* Takes over `fd`, moving it to a high number, with FD_CLOEXEC, if there is room. */
void private_fd_adopt(struct private_fd *private, int fd);
/* Takes it over where it is. */
void private_fd_identify(struct private_fd *private, int fd);
/* Whether the number still means the same file. One system call. */
bool private_fd_valid(const struct private_fd *private);
/* Closes it if it is still valid. */
void private_fd_close(struct private_fd *private);
