/*
 * The input is a series of MADs. Its first byte sends them to the connection manager, in the middle
 * of real handshakes, or into a subnet: to its SMAs, PMAs, SM, SA and an agent that reassembles
 * RMPP.
 */
#include "input.h"
#include "support/cm_network.h"
#include "support/subnet_rig.h"

enum {
	MOST_MADS = 12,
	VENDOR_CLASS = 0x30,
	HOSTS = 2,
};

/* A record is a length and that many bytes, XORed over the MAD. */
static void alter(struct input *input, uint8_t mad[MAD_SIZE])
{
	uint8_t change[MAD_SIZE] = { 0 };

	input_copy(input, change, input_number(input, 1) + 1);
	for (int i = 0; i < MAD_SIZE; i++)
		mad[i] ^= change[i];
}

/* Ids cannot be guessed, so each MAD starts as a copy of the last real one. */
static void fuzz_cm(struct input *input, unsigned int choice)
{
	struct cm_network *network = cm_network_create(choice & 2, 1);
	struct cm_user *active =
		cm_user_connect(&network->nodes[0], choice & 4 ? IBV_QPT_UD : IBV_QPT_RC);
	struct cm_packet last = cm_network_take(network, 0);

	for (int i = 0; i < MOST_MADS && input->left; i++) {
		unsigned int action = input_number(input, 1);
		struct cm_user *passive = network->nodes[1].last_request;

		if ((action & 1) && network->in_flight->len)
			last = cm_network_take(network, 0);

		struct cm_packet packet = last;

		alter(input, packet.mad);
		if (action & 2)
			packet.to = &network->nodes[packet.to == network->nodes];
		cm_network_deliver(&packet);
		if ((action & 4) && passive && passive->id)
			cm_user_accept(passive);
		if (action & 8)
			cm_establish(active->id);
		if (action & 16)
			cm_disconnect(active->id, network->now);
		if (action & 32)
			cm_network_tick(network);
	}
	cm_network_destroy(network);
}

static void fuzz_subnet(struct input *input)
{
	struct subnet_rig *rig = subnet_rig_new(topology_default(HOSTS), SUBNET_INFINIBAND, true);
	struct subnet_port *source = subnet_rig_port(rig, "h1", 1);
	struct subnet_client *client =
		subnet_client_new(rig, subnet_rig_port(rig, "h2", 1),
				  (struct mad_agent_config){ .qpn = 1,
							     .mgmt_class = VENDOR_CLASS,
							     .class_version = 1,
							     .oui = 1,
							     .methods = { UINT64_MAX },
							     .rmpp = true });
	uint16_t lid = source->lid;

	for (int i = 0; i < MOST_MADS && input->left; i++) {
		unsigned int action = input_number(input, 1);
		struct mad_packet packet = {
			.address = { .slid = lid,
				     .dlid = action & 4 ? LID_PERMISSIVE : action & 3 },
			.pkey = PKEY_DEFAULT,
			.qkey = UMAD_QKEY,
			.data = { UMAD_BASE_VERSION },
		};

		alter(input, packet.data);
		packet.source_qp = packet.destination_qp = !mad_class_is_smp(packet.data[1]);
		mad_packet_forward(source, &packet);
		subnet_rig_run(rig, action & 8 ? 1000 : 0);
	}
	subnet_client_free(client);
	subnet_rig_free(rig);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct input input = { bytes, size };
	unsigned int choice = input_number(&input, 1);

	if (choice & 1)
		fuzz_subnet(&input);
	else
		fuzz_cm(&input, choice);
	return 0;
}
