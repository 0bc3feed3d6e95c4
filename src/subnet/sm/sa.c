/* The subnet administrator: takes requests, and matches records to them. */
#include "subnet/sm/sa.h"

enum {
	HEADERS = offsetof(struct umad_sa_packet, data),
	RESPONSE_TIME = 18,
	CAPABILITY2_SEND_ONLY_FULL_MEMBER = 1 << 12,
};

static bool bits_equal(const uint8_t *a, const uint8_t *b, unsigned int offset, unsigned int width)
{
	if (offset % 8 == 0 && width % 8 == 0)
		return !memcmp(a + offset / 8, b + offset / 8, width / 8);
	for (unsigned int bit = offset; bit < offset + width; bit++)
		if ((a[bit / 8] ^ b[bit / 8]) & 0x80 >> bit % 8)
			return false;
	return true;
}

bool sa_matches(const struct sa_request *request, const void *record, uint64_t components)
{
	unsigned int offset = 0;

	components &= request->components;
	for (const uint16_t *width = request->type->widths; *width && components; width++) {
		if ((components & 1) && !bits_equal(record, request->record, offset, *width))
			return false;
		offset += *width;
		components >>= 1;
	}
	return true;
}

void sa_append(struct sa_request *request, const void *record)
{
	if (request->answer->len + request->type->size > MAD_MAX_MESSAGE)
		request->overflow = true;
	else
		g_byte_array_append(request->answer, record, request->type->size);
}

void sa_offer(struct sa_request *request, const void *record)
{
	if (sa_matches(request, record, UINT64_MAX))
		sa_append(request, record);
}

struct sm_port *sa_port_by_gid(const struct sa_request *request, const void *gid)
{
	if (gid_prefix(gid) != request->sa->sm->prefix && gid_prefix(gid) != GID_PREFIX_DEFAULT)
		return NULL;
	return sm_port_by_guid(request->view, gid_guid(gid));
}

uint16_t sa_shared_pkey(const struct sm_port *from, const struct sm_port *to, uint16_t partition)
{
	for (size_t i = 0; i < SUBNET_PKEYS; i++) {
		uint16_t pkey = from->pkeys[i];

		if (!pkey || (partition && !pkey_match(pkey, partition | PKEY_FULL_MEMBER)))
			continue;
		for (size_t j = 0; j < SUBNET_PKEYS; j++)
			if (pkey_match(pkey, to->pkeys[j]) ||
			    (from == to && (pkey & ~PKEY_FULL_MEMBER)))
				return pkey;
	}
	return 0;
}

static uint16_t find_class_port_info(struct sa_request *request)
{
	struct umad_class_port_info info = {
		.base_ver = UMAD_BASE_VERSION,
		.class_ver = UMAD_SA_CLASS_VERSION,
		.cap_mask = htobe16(UMAD_SA_CAP_MASK_IS_UD_MCAST_SUP |
				    UMAD_SA_CAP_MASK_IS_PORTINFO_CAP_MASK_MATCH_SUP),
		.cap_mask2_resp_time = htobe32(
			(UMAD_SA_CAP_MASK2_IS_EXT_SPEEDS_SUP | CAPABILITY2_SEND_ONLY_FULL_MEMBER)
				<< 5 |
			RESPONSE_TIME),
	};

	sa_append(request, &info);
	return 0;
}

static const struct record_type class_port_info = {
	UMAD_ATTR_CLASS_PORT_INFO,
	sizeof(struct umad_class_port_info),
	.find = find_class_port_info,
};

static const struct record_type *find_type(uint16_t attribute)
{
	static const struct record_type *const types[] = {
		&class_port_info, &path_record,	       &member_record,
		&inform_info,	  &inform_info_record, &service_record,
	};

	for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
		if (types[i]->attribute == attribute)
			return types[i];
	for (const struct record_type *type = topology_records; type->attribute; type++)
		if (type->attribute == attribute)
			return type;
	return NULL;
}

static uint16_t serve(struct sa_request *request, const struct umad_hdr *header)
{
	const struct record_type *type = request->type;

	if (!type)
		return UMAD_STATUS_ATTR_NOT_SUPPORTED;

	uint16_t (*handle)(struct sa_request *) = header->method == UMAD_METHOD_SET ? type->set
						  : header->method == UMAD_SA_METHOD_DELETE
							  ? type->remove
							  : type->find;
	uint16_t status = handle ? handle(request) : UMAD_STATUS_ATTR_NOT_SUPPORTED;
	size_t count = (request->answer->len - HEADERS) / type->size;

	if (status)
		return status;
	if (header->method == UMAD_SA_METHOD_GET_TABLE)
		return request->overflow ? SA_STATUS(NO_RESOURCES) : 0;
	if (count != 1)
		return count ? SA_STATUS(TOO_MANY_RECORDS) : SA_STATUS(NO_RECORDS);
	return 0;
}

static void respond(const struct sa_request *request, uint16_t status)
{
	struct umad_sa_packet *mad = (struct umad_sa_packet *)request->answer->data;
	struct umad_hdr *header = &mad->mad_hdr;
	struct mad_message message = { *request->peer, mad,
				       status ? HEADERS : request->answer->len };

	mad->rmpp_hdr = (struct umad_rmpp_hdr){ 0 };
	if (header->method == UMAD_SA_METHOD_GET_TABLE)
		mad->rmpp_hdr.rmpp_rtime_flags = UMAD_RMPP_FLAG_ACTIVE;
	header->method = header->method == UMAD_METHOD_SET ? UMAD_METHOD_GET_RESP
							   : header->method | UMAD_METHOD_RESP_MASK;
	header->status = htobe16(status);
	memset(mad->sm_key, 0, sizeof(mad->sm_key));
	mad->attr_offset = htobe16(message.length > HEADERS ? request->type->size / 8 : 0);
	mad_agent_send(request->sa->agent, &message);
}

static void receive(void *context, const struct mad_message *message)
{
	struct sa *sa = context;
	const struct sm *sm = sa->sm;
	struct umad_sa_packet mad = { 0 };

	memcpy(&mad, message->data, MIN(message->length, sizeof(mad)));

	uint64_t key = field_get64(&mad, IB_SA_MKEY_F);

	if (sm->state != SM_MASTER || sm->taking_over || mad_is_response(&mad.mad_hdr) ||
	    (key && key != SM_KEY_DEFAULT))
		return;

	g_autoptr(GByteArray) answer =
		g_byte_array_append(g_byte_array_new(), (const uint8_t *)&mad, HEADERS);
	struct sa_request request = {
		.sa = sa,
		.view = sm->view,
		.type = find_type(be16toh(mad.mad_hdr.attr_id)),
		.peer = &message->peer,
		.requester = sm_port_by_lid(sm->view, message->peer.lid),
		.trusted = key,
		.modifier = be32toh(mad.mad_hdr.attr_mod),
		.components = be64toh(mad.comp_mask),
		.record = mad.data,
		.answer = answer,
	};

	if (request.requester)
		respond(&request, serve(&request, &mad.mad_hdr));
}

struct sa *sa_create(struct sm *sm)
{
	struct sa *sa = g_new0(struct sa, 1);
	const struct mad_agent_config config = {
		.qpn = 1,
		.mgmt_class = UMAD_CLASS_SUBN_ADM,
		.class_version = UMAD_SA_CLASS_VERSION,
		.methods = { 1 << UMAD_METHOD_GET | 1 << UMAD_METHOD_SET |
			     1 << UMAD_SA_METHOD_GET_TABLE | 1 << UMAD_SA_METHOD_DELETE },
		.rmpp = true,
		.receive = receive,
		.context = sa,
	};

	sa->sm = sm;
	sa->groups = g_ptr_array_new();
	sa->subscriptions = subscriptions_new();
	sa->services = services_new();
	mad_agent_register(sm->port, &config, &sa->agent);
	return sa;
}

void sa_destroy(struct sa *sa)
{
	mad_agent_unregister(sa->agent);
	multicast_clear(sa);
	g_ptr_array_unref(sa->groups);
	g_array_unref(sa->subscriptions);
	g_array_unref(sa->services);
	g_free(sa);
}

void sa_reset(struct sa *sa)
{
	multicast_reset(sa);
	g_array_set_size(sa->subscriptions, 0);
	g_array_set_size(sa->services, 0);
}

static bool has_left(const struct sm *sm, const struct sm_port *port)
{
	const struct sm_port *now = sm_port_by_guid(sm->view, port->guid);

	return !now || now->is_new;
}

static void announce(struct sa *sa, uint16_t trap, const struct sm_port *port)
{
	struct gid gid = gid_make(sa->sm->prefix, port->guid);

	subnet_log(sa->sm->port->node, "trap", "trap %u: the port with LID %u is %s service", trap,
		   port->lid, trap == UMAD_SM_GID_IN_SERVICE_TRAP ? "in" : "out of");
	inform_of_gid(sa, trap, &gid, port);
}

void sa_view_changed(struct sa *sa, const struct sm_view *old)
{
	const GPtrArray *ports = sa->sm->view->end_ports;

	for (unsigned int i = 0; old && i < old->end_ports->len; i++) {
		const struct sm_port *port = old->end_ports->pdata[i];

		if (!has_left(sa->sm, port))
			continue;
		inform_forget_port(sa, port->guid);
		announce(sa, UMAD_SM_GID_OUT_OF_SERVICE_TRAP, port);
		multicast_forget_port(sa, port->guid);
	}
	for (unsigned int i = 0; old && i < ports->len; i++)
		if (((struct sm_port *)ports->pdata[i])->is_new)
			announce(sa, UMAD_SM_GID_IN_SERVICE_TRAP, ports->pdata[i]);
	multicast_write_tables(sa);
}
