#include "daemon/netlink/devices.h"

#include <sys/sysmacros.h>

#include "daemon/adapter/objects/adapter.h"
#include "daemon/hosts/net/module.h"
#include "daemon/model/device_files.h"

static void send_device(struct query *query, const struct device *device)
{
	const struct fabric *fabric = query->host->fabric;
	const struct topology_node *node = device->node->info;
	struct nlmsghdr *answer = query_begin(query, device);

	mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_PORT_INDEX, device->port_count);
	mnl_attr_put_u64(answer, RDMA_NLDEV_ATTR_CAP_FLAGS, adapter_capabilities(fabric));
	mnl_attr_put_strz(answer, RDMA_NLDEV_ATTR_FW_VERSION, fabric->profile.identity.firmware);
	mnl_attr_put_u64(answer, RDMA_NLDEV_ATTR_NODE_GUID, node->guid);
	mnl_attr_put_u64(answer, RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, node->system_guid);
	mnl_attr_put_u8(answer, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, IBV_NODE_CA);
	mnl_attr_put_u8(answer, RDMA_NLDEV_ATTR_DEV_DIM, false);
	mnl_attr_put_strz(answer, RDMA_NLDEV_ATTR_DEV_PROTOCOL,
			  fabric_is_roce(fabric) ? "roce" : "ib");
	query_send(query);
}

int answer_devices(struct query *query)
{
	return query_each_device(query, send_device);
}

static void send_port(struct query *query, const struct port *port)
{
	const struct subnet_port *subnet = port->subnet;
	struct nlmsghdr *answer = query_begin(query, port->device);
	uint64_t prefix;

	mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_PORT_INDEX, port->number);
	if (!fabric_is_roce(query->host->fabric)) {
		memcpy(&prefix, subnet->gids[0].raw, sizeof(prefix));
		mnl_attr_put_u64(answer, RDMA_NLDEV_ATTR_CAP_FLAGS,
				 (uint64_t)subnet->capabilities2 << 32 | subnet->capabilities);
		mnl_attr_put_u64(answer, RDMA_NLDEV_ATTR_SUBNET_PREFIX, GUINT64_FROM_BE(prefix));
		mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_LID, subnet->lid);
		mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_SM_LID, subnet->sm_lid);
		mnl_attr_put_u8(answer, RDMA_NLDEV_ATTR_LMC, subnet->lmc);
	}
	mnl_attr_put_u8(answer, RDMA_NLDEV_ATTR_PORT_STATE, subnet->state);
	mnl_attr_put_u8(answer, RDMA_NLDEV_ATTR_PORT_PHYS_STATE, subnet->physical_state);
	mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_NDEV_INDEX, net_interface_index(port));
	mnl_attr_put_strz(answer, RDMA_NLDEV_ATTR_NDEV_NAME, port->interface);
	query_send(query);
}

int answer_ports(struct query *query)
{
	if (query->dump ? !query->device : !query->port)
		return -EINVAL;
	HOST_PORTS_FOREACH(query->host, port)
		if (query->dump ? port->device == query->device : port == query->port)
			send_port(query, port);
	return 0;
}

int answer_system(struct query *query)
{
	struct nlmsghdr *answer = query_begin(query, NULL);

	mnl_attr_put_u8(answer, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, true); /* shared */
	mnl_attr_put_u8(answer, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, true);
	query_send(query);
	return 0;
}

int answer_counters(struct query *query)
{
	struct fabric *fabric = query->host->fabric;

	/* These ask for counters that have been bound to QPs, and none can be. */
	if (query->dump)
		return 0;
	if (query->attributes[RDMA_NLDEV_ATTR_STAT_RES])
		return -EOPNOTSUPP;
	if (!query->port)
		return -EINVAL;
	MODULES_CALL(fabric, harvest_counters, fabric);

	struct nlmsghdr *answer = query_begin(query, query->device);

	mnl_attr_put_u32(answer, RDMA_NLDEV_ATTR_PORT_INDEX, query->port->number);

	struct nlattr *table = mnl_attr_nest_start(answer, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);

	for (enum hw_counter i = 0; i < HW_COUNTERS; i++) {
		struct nlattr *entry =
			mnl_attr_nest_start(answer, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY);

		mnl_attr_put_strz(answer, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME,
				  hw_counter_name(i));
		mnl_attr_put_u64(answer, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE,
				 query->port->counters[i]);
		query_end_nest(query, entry);
	}
	query_end_nest(query, table);
	query_send(query);
	return 0;
}

static void send_file(struct query *query, const char *name, dev_t number, unsigned int abi)
{
	struct nlmsghdr *answer = query_begin(query, NULL);

	mnl_attr_put_u64(answer, RDMA_NLDEV_ATTR_CHARDEV, number);
	mnl_attr_put_u64(answer, RDMA_NLDEV_ATTR_CHARDEV_ABI, abi);
	mnl_attr_put_strz(answer, RDMA_NLDEV_ATTR_CHARDEV_NAME, name);
	query_send(query);
}

static int answer_driver_file(struct query *query, const struct device_driver *driver)
{
	const struct port *port =
		driver->per_port ? query->port : device_port(query->host->devices, 1);
	g_autofree char *name = port ? device_file_name(driver, port) : NULL;

	if (!name)
		return port ? -EOPNOTSUPP : -EINVAL;
	send_file(query, name, makedev(driver->major, driver->minor + port_file_number(port)),
		  driver->abi_version);
	return 0;
}

int answer_device_file(struct query *query)
{
	const struct nlattr *attribute = query->attributes[RDMA_NLDEV_ATTR_CHARDEV_TYPE];

	if (query->dump || !attribute || mnl_attr_validate(attribute, MNL_TYPE_NUL_STRING))
		return -EINVAL;

	const char *type = mnl_attr_get_str(attribute);

	if (query->device && g_str_equal(type, "uverbs")) {
		unsigned int position = query->device->position;
		g_autofree char *name = g_strdup_printf(UVERBS_NAME, position);

		send_file(query, name, makedev(UVERBS_MAJOR, UVERBS_FIRST_MINOR + position),
			  UVERBS_DRIVER_ABI);
		return 0;
	}
	MODULES_WITH(query->host->fabric, module, drivers)
		for (const struct device_driver *const *driver = module->drivers; *driver; driver++)
			if (g_str_equal(type, (*driver)->name))
				return answer_driver_file(query, *driver);
	return -ENOENT;
}
