/*
 * The interfaces, addresses and routes inside the namespaces.
 *
 * No interface uses ARP: the kernel has one small table of neighbours for all namespaces, which 33
 * hosts would fill. Such an interface sends to its own MAC, so both ends of a veth have the same.
 */
#include <errno.h>
#include <linux/fib_rules.h>
#include <linux/ip.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <netinet/in.h>
#include <unistd.h>

#include "daemon/hosts/net/netlink.h"
#include "daemon/hosts/net/state.h"
#include "daemon/model/addresses.h"
#include "ipc/own_network.h"

enum {
	CREATE = NLM_F_CREATE | NLM_F_EXCL,
	DIVERT_TABLE = 1,	    /* of routes, in the hub */
	HUB_ADDRESSES = 0x7f000000, /* no host can reach them; see prepare_to_forward() */
	LOOSE_FILTER = 2,	    /* for rp_filter */
	POLL_MICROSECONDS = 100,
	MOST_POLLS = 10000,
};

/* One end of a veth. */
struct end {
	const char *name;
	int ifindex;
	const uint8_t *mac; /* NULL for any */
	uint32_t mtu;
};

static struct ifinfomsg info_of(const struct end *end)
{
	return (struct ifinfomsg){ .ifi_index = end->ifindex,
				   .ifi_flags = IFF_NOARP,
				   .ifi_change = IFF_NOARP };
}

static void put_end(struct nlmsghdr *header, const struct end *end)
{
	mnl_attr_put_strz(header, IFLA_IFNAME, end->name);
	mnl_attr_put_u32(header, IFLA_MTU, end->mtu);
	mnl_attr_put_u32(header, IFLA_NUM_TX_QUEUES, 1);
	mnl_attr_put_u32(header, IFLA_NUM_RX_QUEUES, 1);
	if (end->mac)
		mnl_attr_put(header, IFLA_ADDRESS, ETH_ALEN, end->mac);
}

/* `near` is in the hub, and `far` in `other`. Both are down. */
static int add_veth(const struct namespace *hub, const struct end *near, const struct end *far,
		    const struct namespace *other)
{
	int namespace = namespace_open(other);

	if (namespace < 0)
		return namespace;

	struct netlink_request request;
	struct ifinfomsg info = info_of(near);
	struct nlmsghdr *header = netlink_begin(&request, RTM_NEWLINK, CREATE, &info, sizeof(info));

	put_end(header, near);
	/* Faults act on single packets, so the kernel must split what TCP sends in one piece. */
	if (near->ifindex == IFINDEX_DIVERT)
		mnl_attr_put_u32(header, IFLA_GSO_MAX_SEGS, 1);

	struct nlattr *link = mnl_attr_nest_start(header, IFLA_LINKINFO);

	mnl_attr_put_strz(header, IFLA_INFO_KIND, "veth");

	struct nlattr *data = mnl_attr_nest_start(header, IFLA_INFO_DATA);
	struct nlattr *peer = mnl_attr_nest_start(header, VETH_INFO_PEER);

	*(struct ifinfomsg *)mnl_nlmsg_put_extra_header(header, sizeof(info)) = info_of(far);
	put_end(header, far);
	mnl_attr_put_u32(header, IFLA_NET_NS_FD, namespace);
	mnl_attr_nest_end(header, peer);
	mnl_attr_nest_end(header, data);
	mnl_attr_nest_end(header, link);

	int err = netlink_call(hub->routing, header, NULL, NULL);

	close(namespace);
	return err;
}

static struct nlmsghdr *begin_link(struct netlink_request *request, uint16_t type, int ifindex)
{
	struct ifinfomsg info = { .ifi_index = ifindex };

	return netlink_begin(request, type, 0, &info, sizeof(info));
}

static int set_up(const struct namespace *namespace, int ifindex, bool up)
{
	struct netlink_request request;
	struct nlmsghdr *header = begin_link(&request, RTM_SETLINK, ifindex);
	struct ifinfomsg *info = mnl_nlmsg_get_payload(header);

	info->ifi_change = IFF_UP;
	info->ifi_flags = up ? IFF_UP : 0;
	return netlink_call(namespace->routing, header, NULL, NULL);
}

/* The hub carries only IPv4, so programs must find no IPv6 address to try. */
static int withhold_ipv6(const struct namespace *namespace, int ifindex)
{
	struct netlink_request request;
	struct nlmsghdr *header = begin_link(&request, RTM_SETLINK, ifindex);
	struct nlattr *families = mnl_attr_nest_start(header, IFLA_AF_SPEC);
	struct nlattr *family = mnl_attr_nest_start(header, AF_INET6);

	mnl_attr_put_u8(header, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
	mnl_attr_nest_end(header, family);
	mnl_attr_nest_end(header, families);

	int err = netlink_call(namespace->routing, header, NULL, NULL);

	return err == -EAFNOSUPPORT ? 0 : err;
}

static int add_address(const struct namespace *namespace, int ifindex, uint32_t address,
		       uint8_t prefix_length)
{
	struct netlink_request request;
	struct ifaddrmsg info = { AF_INET, prefix_length, .ifa_index = ifindex };
	struct nlmsghdr *header = netlink_begin(&request, RTM_NEWADDR, CREATE, &info, sizeof(info));

	mnl_attr_put_u32(header, IFA_LOCAL, htonl(address));
	if (prefix_length < 32)
		mnl_attr_put_u32(header, IFA_BROADCAST,
				 htonl(address | UINT32_MAX >> prefix_length));
	return netlink_call(namespace->routing, header, NULL, NULL);
}

static int add_route(const struct namespace *namespace, uint8_t table, uint32_t destination,
		     uint8_t prefix_length, int ifindex)
{
	struct netlink_request request;
	struct rtmsg info = { .rtm_family = AF_INET,
			      .rtm_dst_len = prefix_length,
			      .rtm_table = table,
			      .rtm_protocol = RTPROT_STATIC,
			      .rtm_scope = RT_SCOPE_LINK,
			      .rtm_type = RTN_UNICAST };
	struct nlmsghdr *header =
		netlink_begin(&request, RTM_NEWROUTE, CREATE, &info, sizeof(info));

	mnl_attr_put_u32(header, RTA_DST, htonl(destination));
	mnl_attr_put_u32(header, RTA_OIF, ifindex);
	return netlink_call(namespace->routing, header, NULL, NULL);
}

/*
 * The hub inherits the machine's rp_filter, and in a container /proc/sys may be read-only. The
 * loose setting overrides it, and passes diverted packets so long as the interface has an address.
 * Each has its own, since the kernel walks through all the routes to an address when it adds one.
 */
static int prepare_to_forward(const struct namespace *hub, int ifindex)
{
	struct netlink_request request;
	struct nlmsghdr *header = begin_link(&request, RTM_SETLINK, ifindex);
	struct nlattr *families = mnl_attr_nest_start(header, IFLA_AF_SPEC);
	struct nlattr *family = mnl_attr_nest_start(header, AF_INET);
	struct nlattr *settings = mnl_attr_nest_start(header, IFLA_INET_CONF);

	mnl_attr_put_u32(header, IPV4_DEVCONF_FORWARDING, 1);
	mnl_attr_put_u32(header, IPV4_DEVCONF_RP_FILTER, LOOSE_FILTER);
	mnl_attr_nest_end(header, settings);
	mnl_attr_nest_end(header, family);
	mnl_attr_nest_end(header, families);
	return netlink_call(hub->routing, header, NULL, NULL)
		       ?: add_address(hub, ifindex, HUB_ADDRESSES + ifindex, 32);
}

/* The relay gets what is diverted, and what has no other route, so that it can say why. */
static int create_hub(const struct net *net)
{
	const struct namespace *hub = &net->hub;
	uint32_t mtu = link_ip_mtu(net->fabric->link);
	int err = add_veth(hub, &(struct end){ "divert", IFINDEX_DIVERT, NULL, mtu },
			   &(struct end){ "relay", IFINDEX_RELAY, NULL, mtu }, hub);

	/* The end that comes up second can send at once. */
	for (int ifindex = IFINDEX_RELAY; !err && ifindex >= IFINDEX_DIVERT; ifindex--)
		err = withhold_ipv6(hub, ifindex) ?: set_up(hub, ifindex, true);
	if (!err)
		err = add_route(hub, RT_TABLE_MAIN, INADDR_ANY, 0, IFINDEX_DIVERT);
	return err ? err : add_route(hub, DIVERT_TABLE, INADDR_ANY, 0, IFINDEX_DIVERT);
}

static int create_port(const struct net *net, const struct net_port *own)
{
	const struct port *port = own->port;
	uint32_t mtu = link_ip_mtu(net->fabric->link);
	int err = add_veth(
		&net->hub, &(struct end){ own->hub_name, own->hub_ifindex, own->mac, mtu },
		&(struct end){ port->interface, own->host_ifindex, own->mac, mtu }, own->host);

	if (!err)
		err = withhold_ipv6(&net->hub, own->hub_ifindex);
	if (!err)
		err = prepare_to_forward(&net->hub, own->hub_ifindex);
	if (!err)
		err = withhold_ipv6(own->host, own->host_ifindex);
	if (!err)
		err = add_address(own->host, own->host_ifindex, port->address, OWN_PREFIX_LENGTH);
	return err ? err : set_up(own->host, own->host_ifindex, true);
}

/* With no default route, multicast needs one of its own. */
static int finish_host(const struct namespace *host)
{
	return set_up(host, IFINDEX_LOOPBACK, true)
		       ?: add_route(host, RT_TABLE_MAIN, INADDR_UNSPEC_GROUP, 4,
				    IFINDEX_HOST_FIRST);
}

bool interfaces_create(struct net *net, GString *error)
{
	int err = create_hub(net);

	for (unsigned int i = 0; !err && i < net->port_count; i++)
		err = create_port(net, &net->ports[i]);
	for (unsigned int i = 0; !err && i < net->fabric->host_count; i++)
		err = finish_host(&net->hosts[i]);
	if (err == -EOPNOTSUPP)
		g_string_assign(error,
				"--net own needs veth, which this kernel lacks; load it with "
				"`sudo modprobe veth`, or use --net shared");
	else if (err)
		g_string_printf(error, "--net own cannot make the hosts' interfaces (%s): %s",
				g_strerror(-err), advice_on_namespaces(err));
	return !err;
}

/* The hub's end is the cable. The kernel removes its route when it goes down. */
int interface_set_carrier(struct net *net, struct net_port *port, bool on)
{
	int err = set_up(&net->hub, port->hub_ifindex, on);

	port->has_carrier = on;
	if (err || !on)
		return err;
	return add_route(&net->hub, RT_TABLE_MAIN, port->port->address, 32, port->hub_ifindex);
}

static int read_flags(const struct nlmsghdr *answer, void *flags)
{
	*(unsigned int *)flags =
		((const struct ifinfomsg *)mnl_nlmsg_get_payload(answer))->ifi_flags;
	return MNL_CB_OK;
}

int interface_wait_until_running(const struct net_port *port)
{
	struct netlink_request request;
	struct nlmsghdr *header = begin_link(&request, RTM_GETLINK, port->host_ifindex);

	for (int polls = 0; polls < MOST_POLLS; polls++) {
		unsigned int flags = 0;
		int err = netlink_call(port->host->routing, header, read_flags, &flags);

		/* A program may have taken its end down. */
		if (err || flags & IFF_RUNNING || !(flags & IFF_UP))
			return err;
		g_usleep(POLL_MICROSECONDS);
	}
	return -ETIMEDOUT;
}

/* Adds or deletes the rule that diverts what comes from the port, or else what is for it. */
static int change_rule(const struct net *net, const struct net_port *port, bool add, bool from)
{
	struct netlink_request request;
	struct fib_rule_hdr info = { .family = AF_INET,
				     .dst_len = from ? 0 : 32,
				     .table = DIVERT_TABLE,
				     .action = FR_ACT_TO_TBL };
	struct nlmsghdr *header = netlink_begin(&request, add ? RTM_NEWRULE : RTM_DELRULE,
						add ? NLM_F_CREATE : 0, &info, sizeof(info));

	mnl_attr_put_u32(header, FRA_PRIORITY, 1);
	if (from)
		mnl_attr_put_strz(header, FRA_IIFNAME, port->hub_name);
	else
		mnl_attr_put_u32(header, FRA_DST, htonl(port->port->address));
	return netlink_call(net->hub.routing, header, NULL, NULL);
}

int interface_set_diverted(struct net *net, struct net_port *port, bool diverted)
{
	port->diverted = diverted;
	return change_rule(net, port, diverted, true) ?: change_rule(net, port, diverted, false);
}
