#include "cm/message.h"

#include <endian.h>
#include <glib.h>
#include <string.h>

/* `width` bits of the MAD's data, from bit `bit` on, are the member's bits from `shift` up. */
struct field {
	uint16_t bit;
	uint8_t width;
	uint8_t shift;
	uint16_t offset;
	uint8_t size;
};

#define PART(member, byte, bit, width, shift)                                                      \
	{                                                                                          \
		(byte) * 8 + (bit), width, shift, offsetof(struct cm_message, member),             \
			sizeof(((struct cm_message *)0)->member)                                   \
	}
#define FIELD(member, byte, bit, width) PART(member, byte, bit, width, 0)
#define COMM_IDS FIELD(local_id, 0, 0, 32), FIELD(remote_id, 4, 0, 32)

/* Every path begins with the sender's LID and the receiver's, and then their two GIDs. */
enum {
	REQ_PRIMARY = 52,
	REQ_ALTERNATE = 96,
	LAP_ALTERNATE = 20,
	PATH_GIDS = 4,
};

/* A LAP's path has the same fields, but some at other places. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `path` names a member, and so can have none. */
#define REQ_PATH(path, start)                                                                      \
	FIELD(path.address.slid, (start), 0, 16), FIELD(path.address.dlid, (start) + 2, 0, 16),    \
		FIELD(path.address.flow_label, (start) + 36, 0, 20),                               \
		FIELD(path.rate, (start) + 39, 2, 6),                                              \
		FIELD(path.address.traffic_class, (start) + 40, 0, 8),                             \
		FIELD(path.address.hop_limit, (start) + 41, 0, 8),                                 \
		FIELD(path.address.sl, (start) + 42, 0, 4),                                        \
		FIELD(path.subnet_local, (start) + 42, 4, 1),                                      \
		FIELD(path.ack_timeout, (start) + 43, 0, 5)
/* NOLINTEND(bugprone-macro-parentheses) */

static const struct field req_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(ece.vendor_id, 5, 0, 24),
	FIELD(service_id, 8, 0, 64),
	FIELD(ca_guid, 16, 0, 64),
	FIELD(qkey, 28, 0, 32),
	FIELD(qpn, 32, 0, 24),
	FIELD(responder_resources, 35, 0, 8),
	FIELD(initiator_depth, 39, 0, 8),
	FIELD(remote_response_timeout, 43, 0, 5),
	FIELD(transport, 43, 5, 2),
	FIELD(flow_control, 43, 7, 1),
	FIELD(psn, 44, 0, 24),
	FIELD(local_response_timeout, 47, 0, 5),
	FIELD(retry_count, 47, 5, 3),
	FIELD(pkey, 48, 0, 16),
	FIELD(mtu, 50, 0, 4),
	FIELD(rnr_retry_count, 50, 5, 3),
	FIELD(max_retries, 51, 0, 4),
	FIELD(srq, 51, 4, 1),
	FIELD(extended_transport, 51, 5, 3),
	REQ_PATH(primary, REQ_PRIMARY),
	REQ_PATH(alternate, REQ_ALTERNATE),
};

static const struct field mra_fields[] = {
	COMM_IDS,
	FIELD(subject, 8, 0, 2),
	FIELD(service_timeout, 9, 0, 5),
};

static const struct field rej_fields[] = {
	COMM_IDS,
	FIELD(subject, 8, 0, 2),
	FIELD(information_length, 9, 0, 7),
	FIELD(reason, 10, 0, 16),
	FIELD(ca_guid, 12, 0, 64),
};

static const struct field rep_fields[] = {
	COMM_IDS,
	FIELD(qkey, 8, 0, 32),
	FIELD(qpn, 12, 0, 24),
	PART(ece.vendor_id, 15, 0, 8, 16),
	FIELD(xrc_qpn, 16, 0, 24),
	PART(ece.vendor_id, 19, 0, 8, 8),
	FIELD(psn, 20, 0, 24),
	PART(ece.vendor_id, 23, 0, 8, 0),
	FIELD(responder_resources, 24, 0, 8),
	FIELD(initiator_depth, 25, 0, 8),
	FIELD(ack_delay, 26, 0, 5),
	FIELD(flow_control, 26, 7, 1),
	FIELD(rnr_retry_count, 27, 0, 3),
	FIELD(srq, 27, 3, 1),
	FIELD(ca_guid, 28, 0, 64),
};

static const struct field id_fields[] = { COMM_IDS };

static const struct field dreq_fields[] = { COMM_IDS, FIELD(qpn, 8, 0, 24) };

static const struct field sidr_req_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(pkey, 4, 0, 16),
	FIELD(service_id, 8, 0, 64),
};

static const struct field sidr_rep_fields[] = {
	FIELD(remote_id, 0, 0, 32),	  FIELD(reason, 4, 0, 8),
	PART(ece.vendor_id, 6, 0, 16, 8), FIELD(qpn, 8, 0, 24),
	PART(ece.vendor_id, 11, 0, 8, 0), FIELD(service_id, 12, 0, 64),
	FIELD(qkey, 20, 0, 32),
};

static const struct field lap_fields[] = {
	COMM_IDS,
	FIELD(qpn, 12, 0, 24),
	FIELD(remote_response_timeout, 15, 0, 5),
	FIELD(alternate.address.slid, 20, 0, 16),
	FIELD(alternate.address.dlid, 22, 0, 16),
	FIELD(alternate.address.flow_label, 56, 0, 20),
	FIELD(alternate.address.traffic_class, 59, 0, 8),
	FIELD(alternate.address.hop_limit, 60, 0, 8),
	FIELD(alternate.rate, 61, 2, 6),
	FIELD(alternate.address.sl, 62, 0, 4),
	FIELD(alternate.subnet_local, 62, 4, 1),
	FIELD(alternate.ack_timeout, 63, 0, 5),
};

static const struct field apr_fields[] = {
	COMM_IDS,
	FIELD(information_length, 8, 0, 8),
	FIELD(reason, 9, 0, 8),
};

static const struct layout {
	const char *name;
	const struct field *fields;
	size_t count;
	size_t private_data;	   /* where it starts; it runs to the end of the MAD */
	size_t primary, alternate; /* where these paths start, or 0 */
} layouts[] = {
	[UMAD_CM_ATTR_REQ] = { "REQ", req_fields, G_N_ELEMENTS(req_fields), 140, REQ_PRIMARY,
			       REQ_ALTERNATE },
	[UMAD_CM_ATTR_MRA] = { "MRA", mra_fields, G_N_ELEMENTS(mra_fields), 10 },
	[UMAD_CM_ATTR_REJ] = { "REJ", rej_fields, G_N_ELEMENTS(rej_fields), 84 },
	[UMAD_CM_ATTR_REP] = { "REP", rep_fields, G_N_ELEMENTS(rep_fields), 36 },
	[UMAD_CM_ATTR_RTU] = { "RTU", id_fields, G_N_ELEMENTS(id_fields), 8 },
	[UMAD_CM_ATTR_DREQ] = { "DREQ", dreq_fields, G_N_ELEMENTS(dreq_fields), 12 },
	[UMAD_CM_ATTR_DREP] = { "DREP", id_fields, G_N_ELEMENTS(id_fields), 8 },
	[UMAD_CM_ATTR_SIDR_REQ] = { "SIDR_REQ", sidr_req_fields, G_N_ELEMENTS(sidr_req_fields),
				    16 },
	[UMAD_CM_ATTR_SIDR_REP] = { "SIDR_REP", sidr_rep_fields, G_N_ELEMENTS(sidr_rep_fields),
				    96 },
	[UMAD_CM_ATTR_LAP] = { "LAP", lap_fields, G_N_ELEMENTS(lap_fields), 64, 0, LAP_ALTERNATE },
	[UMAD_CM_ATTR_APR] = { "APR", apr_fields, G_N_ELEMENTS(apr_fields), 84 },
};

/* Each field lies within the big-endian 64-bit word that starts at its first byte. */
static uint64_t load_word(const uint8_t *data, const struct field *field)
{
	uint64_t word;

	memcpy(&word, data + field->bit / 8, sizeof(word));
	return be64toh(word);
}

static uint64_t get_bits(const uint8_t *data, const struct field *field)
{
	return load_word(data, field) << field->bit % 8 >> (64 - field->width);
}

static void add_bits(uint8_t *data, const struct field *field, uint64_t value)
{
	uint64_t bits = value << (64 - field->width) >> field->bit % 8;
	uint64_t word = htobe64(load_word(data, field) | bits);

	memcpy(data + field->bit / 8, &word, sizeof(word));
}

static uint64_t get_member(const struct cm_message *message, const struct field *field)
{
	const void *member = (const char *)message + field->offset;

	switch (field->size) {
	case 1:
		return *(const uint8_t *)member;
	case 2:
		return *(const uint16_t *)member;
	case 4:
		return *(const uint32_t *)member;
	default:
		return *(const uint64_t *)member;
	}
}

static void add_to_member(struct cm_message *message, const struct field *field, uint64_t value)
{
	void *member = (char *)message + field->offset;

	switch (field->size) {
	case 1:
		*(uint8_t *)member |= value;
		break;
	case 2:
		*(uint16_t *)member |= value;
		break;
	case 4:
		*(uint32_t *)member |= value;
		break;
	default:
		*(uint64_t *)member |= value;
	}
}

static void get_gids(const uint8_t *data, size_t path, struct address *address)
{
	if (!path)
		return;
	memcpy(&address->sgid, data + path + PATH_GIDS, sizeof(struct gid));
	memcpy(&address->dgid, data + path + PATH_GIDS + sizeof(struct gid), sizeof(struct gid));
}

static void put_gids(uint8_t *data, size_t path, const struct address *address)
{
	if (!path)
		return;
	memcpy(data + path + PATH_GIDS, &address->sgid, sizeof(struct gid));
	memcpy(data + path + PATH_GIDS + sizeof(struct gid), &address->dgid, sizeof(struct gid));
}

const char *cm_decode(const void *mad, struct cm_message *message)
{
	struct umad_packet packet;

	memcpy(&packet, mad, sizeof(packet));
	const struct umad_hdr *header = &packet.mad_hdr;
	uint16_t attribute = be16toh(header->attr_id);

	if (header->base_version != UMAD_BASE_VERSION || header->mgmt_class != UMAD_CLASS_CM ||
	    header->class_version != CM_CLASS_VERSION || header->method != UMAD_METHOD_SEND)
		return "its version, class or method is not the CM's";
	if (attribute >= G_N_ELEMENTS(layouts) || !layouts[attribute].name)
		return "its attribute is not supported";

	const struct layout *layout = &layouts[attribute];

	*message = (struct cm_message){ .attribute = attribute,
					.tid = be64toh(header->tid),
					.ece.options = be32toh(header->attr_mod) };
	for (const struct field *f = layout->fields; f < layout->fields + layout->count; f++)
		add_to_member(message, f, get_bits(packet.data, f) << f->shift);
	get_gids(packet.data, layout->primary, &message->primary.address);
	get_gids(packet.data, layout->alternate, &message->alternate.address);
	memcpy(message->private_data, packet.data + layout->private_data,
	       cm_private_data_size(attribute));
	return NULL;
}

void cm_encode(const struct cm_message *message, void *mad)
{
	const struct layout *layout = &layouts[message->attribute];
	struct umad_packet packet = { .mad_hdr = { .base_version = UMAD_BASE_VERSION,
						   .mgmt_class = UMAD_CLASS_CM,
						   .class_version = CM_CLASS_VERSION,
						   .method = UMAD_METHOD_SEND,
						   .tid = htobe64(message->tid),
						   .attr_id = htobe16(message->attribute),
						   .attr_mod = htobe32(message->ece.options) } };

	for (const struct field *f = layout->fields; f < layout->fields + layout->count; f++)
		add_bits(packet.data, f, get_member(message, f) >> f->shift);
	put_gids(packet.data, layout->primary, &message->primary.address);
	put_gids(packet.data, layout->alternate, &message->alternate.address);
	memcpy(packet.data + layout->private_data, message->private_data,
	       cm_private_data_size(message->attribute));
	memcpy(mad, &packet, sizeof(packet));
}

size_t cm_private_data_size(uint16_t attribute)
{
	return UMAD_LEN_DATA - layouts[attribute].private_data;
}

const char *cm_message_name(uint16_t attribute)
{
	return layouts[attribute].name;
}

const char *cm_reject_text(uint16_t reason)
{
	static const char *const texts[] = {
		[CM_REJ_NO_QP] = "the peer has no QP for it",
		[CM_REJ_NO_RESOURCES] = "the peer is out of resources",
		[CM_REJ_TIMEOUT] = "the peer gave up waiting, or its id was destroyed",
		[CM_REJ_UNSUPPORTED] = "the peer does not support the request",
		[CM_REJ_INVALID_COMM_ID] = "the peer does not know the connection",
		[CM_REJ_INVALID_SERVICE_ID] = "nobody listens on that port",
		[CM_REJ_INVALID_TRANSPORT] = "the peer does not support the QP type",
		[CM_REJ_STALE_CONNECTION] = "the peer still counts that QP number as connected",
		[CM_REJ_INVALID_GID] = "the path has a GID that is wrong",
		[CM_REJ_INVALID_LID] = "the path has a LID that is wrong",
		[CM_REJ_INVALID_ALTERNATE_GID] =
			"the alternate path has a GID or P_Key that is wrong",
		[CM_REJ_INVALID_ALTERNATE_LID] = "the alternate path has a LID that is wrong",
		[CM_REJ_INVALID_MTU] = "the peer cannot use the path's MTU",
		[CM_REJ_CONSUMER] =
			"the peer rejected it, destroyed its id, or listens for another address or QP type",
		[CM_REJ_VENDOR_OPTION] = "the peer does not support the ECE options",
	};

	if (reason >= G_N_ELEMENTS(texts) || !texts[reason])
		return "see the InfiniBand specification for this code";
	return texts[reason];
}
