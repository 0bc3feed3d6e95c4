#include "daemon/hosts/net/netlink.h"

#include <errno.h>
#include <string.h>

enum {
	LONGEST_ANSWER = 32768 /* the kernel's limit on one part of a dump */
};

struct nlmsghdr *netlink_begin(struct netlink_request *request, uint16_t type, uint16_t flags,
			       const void *fixed, size_t size)
{
	struct nlmsghdr *header = mnl_nlmsg_put_header(memset(request, 0, sizeof(*request)));

	header->nlmsg_type = type;
	header->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
	memcpy(mnl_nlmsg_put_extra_header(header, size), fixed, size);
	return header;
}

int netlink_call(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t read,
		 void *context)
{
	_Alignas(struct nlmsghdr) char answer[LONGEST_ANSWER];
	int verdict = MNL_CB_OK;

	if (mnl_socket_sendto(socket, request, request->nlmsg_len) < 0)
		return -errno;
	while (verdict == MNL_CB_OK) {
		ssize_t size = mnl_socket_recvfrom(socket, answer, sizeof(answer));

		verdict = size < 0 ? MNL_CB_ERROR : mnl_cb_run(answer, size, 0, 0, read, context);
	}
	return verdict == MNL_CB_ERROR ? -errno : 0;
}
