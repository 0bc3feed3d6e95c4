/* Service records: a directory in which programs publish their addresses. */
#include "subnet/sm/sa.h"

#define NS_PER_SECOND 1000000000ULL

enum {
	IDENTITY = 7, /* the components ServiceID, ServiceGID and ServiceP_Key */
	COMPONENT_LEASE = 1 << 4,
	MAX_SERVICES = 1 << 16,
};

struct service {
	uint8_t record[176];
	uint64_t expiry;
};

GArray *services_new(void)
{
	return g_array_new(false, false, sizeof(struct service));
}

static struct service *service_at(const struct sa *sa, unsigned int index)
{
	return &g_array_index(sa->services, struct service, index);
}

static void expire(struct sa *sa)
{
	for (unsigned int i = sa->services->len; i-- > 0;)
		if (service_at(sa, i)->expiry <= sm_timers(sa->sm)->now)
			g_array_remove_index(sa->services, i);
}

/* The index of the service that the request names, or the number of services. */
static unsigned int find_identical(struct sa_request *request)
{
	unsigned int index = 0;

	expire(request->sa);
	while (index < request->sa->services->len &&
	       !sa_matches(request, service_at(request->sa, index)->record, IDENTITY))
		index++;
	return index;
}

static uint16_t find_services(struct sa_request *request)
{
	expire(request->sa);
	for (unsigned int i = 0; i < request->sa->services->len; i++) {
		struct service service = *service_at(request->sa, i);

		if (!sa_matches(request, service.record, UINT64_MAX))
			continue;
		if (!request->trusted)
			mad_set_array(service.record, 0, IB_SA_SR_KEY_F, &(struct gid){ 0 });
		sa_append(request, service.record);
	}
	return 0;
}

static uint16_t publish(struct sa_request *request)
{
	struct sa *sa = request->sa;
	struct service service = { .expiry = SUBNET_NEVER };
	unsigned int index = find_identical(request);

	if (~request->components & IDENTITY)
		return SA_STATUS(INSUF_COMPS);
	if (index == MAX_SERVICES)
		return SA_STATUS(NO_RESOURCES);
	memcpy(service.record, request->record, sizeof(service.record));
	if (!(request->components & COMPONENT_LEASE))
		field_set(service.record, IB_SA_SR_LEASE_F, UINT32_MAX);

	uint32_t lease = field_get(service.record, IB_SA_SR_LEASE_F);

	if (lease != UINT32_MAX)
		service.expiry = sm_timers(sa->sm)->now + lease * NS_PER_SECOND;
	if (index == sa->services->len)
		g_array_append_val(sa->services, service);
	else
		*service_at(sa, index) = service;
	sa_append(request, service.record);
	return 0;
}

static uint16_t withdraw(struct sa_request *request)
{
	unsigned int index = find_identical(request);

	if (~request->components & IDENTITY)
		return SA_STATUS(INSUF_COMPS);
	if (index < request->sa->services->len) {
		sa_append(request, service_at(request->sa, index)->record);
		g_array_remove_index(request->sa->services, index);
	}
	return 0;
}

const struct record_type service_record = {
	UMAD_SA_ATTR_SERVICE_REC,
	sizeof(((struct service *)0)->record),
	(const uint16_t[]){ 64, 128, 16, 16, 32, 128, 512, 8,  8,  8,  8,  8,  8,
			    8,	8,   8,	 8,  8,	 8,   8,   8,  8,  8,  16, 16, 16,
			    16, 16,  16, 16, 16, 32,  32,  32, 32, 64, 64, 0 },
	find_services,
	publish,
	withdraw,
};
