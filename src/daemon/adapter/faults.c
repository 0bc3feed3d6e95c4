#include "daemon/adapter/faults.h"

void adapter_faults_changed(void)
{
}

void adapter_deliver_late(struct subnet_port *source, struct subnet_port *destination,
			  const struct packet *packet)
{
}

void adapter_note_fault_drop(struct subnet_port *source, struct subnet_port *destination,
			     const struct packet *packet, const char *fault)
{
}

GArray *adapter_list_qps(const struct host *host)
{
	return g_array_new(false, false, sizeof(uint32_t));
}

GArray *adapter_list_cqs(const struct host *host)
{
	return g_array_new(false, false, sizeof(uint32_t));
}

unsigned int adapter_fail_qps(struct host *host, uint32_t qpn)
{
	return 0;
}

unsigned int adapter_overrun_cqs(struct host *host, uint32_t number)
{
	return 0;
}

bool adapter_set_health(struct host *host, enum adapter_health health)
{
	return false;
}
