/* A datagram of RDMA netlink, for a host with a connected QP. Every answer must be well formed. */
#include <libmnl/libmnl.h>

#include "daemon/netlink/requests.h"
#include "input.h"
#include "support/adapter_rig.h"

static struct adapter_rig *rig;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	void *state;

	require(!adapter_rig_set_up(&state));
	rig = rig_connected(&state);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	g_autofree void *datagram = g_memdup2(bytes, size);
	GQueue answers = G_QUEUE_INIT;

	netlink_answer(rig->fabric->hosts, 1, datagram, size, &answers);
	while (answers.length) {
		g_autoptr(GBytes) answer = g_queue_pop_head(&answers);
		const struct nlmsghdr *header = g_bytes_get_data(answer, &size);

		require(size <= NETLINK_DATAGRAM_SIZE && mnl_nlmsg_ok(header, (int)size));
		require(header->nlmsg_len == size && header->nlmsg_pid == 1);
	}
	return 0;
}
