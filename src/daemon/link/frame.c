#include "daemon/link/frame.h"

#include <netinet/ip.h>
#include <string.h>

struct frame frame_of_mad(struct subnet_port *source, const struct mad_packet *mad)
{
	return (struct frame){
		.source = source,
		.packet = {
			.address = mad->address,
			.opcode = OPCODE_UD_SEND,
			.pkey = mad->pkey,
			.destination_qp = mad->destination_qp,
			.qkey = mad->qkey,
			.source_qp = mad->source_qp,
			.length = MAD_SIZE,
			.payload = mad->data,
		},
		.mad = mad,
	};
}

struct frame frame_of_ip(const struct port *source, const struct port *destination,
			 const uint8_t *packet, uint32_t length)
{
	return (struct frame){
		.source = source->subnet,
		.packet = {
			.address = {
				.slid = source->subnet->lid,
				.dlid = destination->subnet->lid,
				.global = fabric_is_roce(source->device->host->fabric),
				.hop_limit = IPDEFTTL,
				.sgid = subnet_port_main_gid(source->subnet),
				.dgid = subnet_port_main_gid(destination->subnet),
			},
			.opcode = OPCODE_UD_SEND,
			.pkey = source->subnet->pkeys[0],
			.length = length,
			.payload = packet,
		},
		.ip = true,
	};
}

struct frame *frame_copy(const struct frame *frame)
{
	size_t size = frame->mad ? sizeof(*frame->mad) : frame->packet.length;
	struct frame *copy = g_malloc(sizeof(*copy) + size);

	*copy = *frame;
	copy->packet.payload = (uint8_t *)(copy + 1);
	if (frame->mad) {
		copy->mad = memcpy(copy + 1, frame->mad, size);
		copy->packet.payload = copy->mad->data;
	} else if (size) {
		memcpy(copy + 1, frame->packet.payload, size);
	}
	return copy;
}

struct subnet_route frame_look_up_route(const struct frame *frame)
{
	return subnet_route(frame->source, &frame->packet.address, frame->packet.pkey,
			    (struct subnet_traffic){ 0 });
}
