/* What other hooks need to make the daemon's sockets look like RDMA netlink; see ipc/netlink.h. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* Whether this is such a socket, and a netlink address. Keeps errno. */
bool netlink_is_addressed(int fd, const struct sockaddr *address, socklen_t length);

/* Before a sendmsg(): warns, once, if it comes from a libibverbs that goes round this library. */
void netlink_notice_own_libibverbs(int fd, const struct msghdr *message);

/* How many bytes a call may write at `address`. Either pointer may be NULL. */
static inline socklen_t address_room(const void *address, const socklen_t *length)
{
	return address && length ? *length : 0;
}

/* After a receive into `room` bytes of address: what the daemon sent comes from the kernel. */
void netlink_mend_sender(void *address, socklen_t room, socklen_t *length);
