/*
 * The kernel goes on closing a dead process's connections for minutes. A host that came back in
 * that time would send their FINs and their last data, which a real one has forgotten.
 */
#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "daemon/hosts/net/netlink.h"
#include "daemon/hosts/net/state.h"

static int note_connection(const struct nlmsghdr *answer, void *ids)
{
	const struct inet_diag_sockid *id =
		&((const struct inet_diag_msg *)mnl_nlmsg_get_payload(answer))->id;

	/* One within the host may be between processes that the fault has spared. */
	if (memcmp(id->idiag_src, id->idiag_dst, sizeof(id->idiag_src)))
		g_array_append_vals(ids, id, 1);
	return MNL_CB_OK;
}

static int forget_family(const struct namespace *host, uint8_t family)
{
	g_autoptr(GArray) ids = g_array_new(false, false, sizeof(struct inet_diag_sockid));
	struct netlink_request request;
	struct inet_diag_req_v2 query = {
		.sdiag_family = family,
		.sdiag_protocol = IPPROTO_TCP,
		.idiag_states =
			((1 << (TCP_CLOSING + 1)) - 1) & ~(1 << TCP_LISTEN | 1 << TCP_CLOSE),
	};
	int err = netlink_call(
		host->sockets,
		netlink_begin(&request, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &query, sizeof(query)),
		note_connection, ids);

	for (unsigned int i = 0; i < ids->len; i++) {
		query.id = g_array_index(ids, struct inet_diag_sockid, i);

		int result = netlink_call(
			host->sockets,
			netlink_begin(&request, SOCK_DESTROY, 0, &query, sizeof(query)), NULL,
			NULL);

		/* It may have ended by itself meanwhile. */
		if (result && result != -ENOENT)
			err = result;
	}
	return err;
}

/* An IPv6 socket can have a connection over IPv4. */
int connections_forget(const struct namespace *host)
{
	int err = forget_family(host, AF_INET);

	return forget_family(host, AF_INET6) ?: err;
}
