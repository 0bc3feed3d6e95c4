/* The hosts' names and addresses, as the resolver and the list of interfaces give them. */
#include "preload/hooks/names.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "preload/libc.h"

static const struct host_identity *hosts;
static size_t host_count;

static void map_host_table(void)
{
	char path[PATH_MAX];
	struct stat status;

	snprintf(path, sizeof(path), "%s/" FABRIC_HOST_TABLE, session_directory());

	int fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return;
	if (!NEXT(fstat)(fd, &status)) {
		hosts = mmap(NULL, status.st_size, PROT_READ, MAP_SHARED, fd, 0);
		host_count = hosts == MAP_FAILED ? 0 : status.st_size / sizeof(*hosts);
	}
	syscall(SYS_close, fd);
}

static size_t count_hosts(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (session_configured())
		pthread_once(&once, map_host_table);
	return host_count;
}

static const struct host_identity *host_named(const char *name)
{
	for (size_t i = name ? count_hosts() : 0; i--;)
		if (!strcasecmp(hosts[i].name, name))
			return &hosts[i];
	return NULL;
}

static const struct host_identity *host_at(int family, const void *address, size_t length)
{
	uint32_t ipv4;

	if (family != AF_INET || length < sizeof(ipv4) || !count_hosts())
		return NULL;
	memcpy(&ipv4, address, sizeof(ipv4));

	uint32_t index = ntohl(ipv4) - hosts[0].address;

	return index < host_count ? &hosts[index] : NULL;
}

in_addr_t names_source_for(struct in_addr destination)
{
	const struct host_identity *own = host_at(AF_INET, &destination, sizeof(destination))
						  ? host_named(session_host_name())
						  : NULL;

	return own && !own->own_network ? htonl(own->address) : 0;
}

bool names_host_is_down(struct in_addr address)
{
	const struct host_identity *host = host_at(AF_INET, &address, sizeof(address));

	return host && __atomic_load_n(&host->state, __ATOMIC_RELAXED) != HOST_RUNNING;
}

/*
 * Middleware tells hosts apart by name: Open MPI names its shared memory so, and crashes if two
 * hosts have the same. NULL where the machine's own name is the right one.
 */
static const char *own_name(void)
{
	const struct host_identity *host = host_named(session_host_name());

	return host && !host->on_wire ? host->name : NULL;
}

EXPORT int uname(struct utsname *system)
{
	int result = NEXT(uname)(system);

	if (!result && own_name())
		snprintf(system->nodename, sizeof(system->nodename), "%s", own_name());
	return result;
}

EXPORT int gethostname(char *name, size_t length)
{
	if (!own_name())
		return NEXT(gethostname)(name, length);
	if ((size_t)snprintf(name, length, "%s", own_name()) < length)
		return 0;
	errno = ENAMETOOLONG;
	return -1;
}

EXPORT int __gethostname_chk(char *name, size_t length, size_t room)
{
	return length > room ? NEXT(__gethostname_chk)(name, length, room)
			     : gethostname(name, length);
}

/* The resolver does the work on a host's address in digits; only the name is put back. */
struct digits {
	char text[INET_ADDRSTRLEN];
};

static struct digits digits_of(const struct host_identity *host)
{
	struct digits digits;

	inet_ntop(AF_INET, &(uint32_t){ htonl(host->address) }, digits.text, sizeof(digits.text));
	return digits;
}

static struct hostent *with_name(struct hostent *entry, const struct host_identity *host)
{
	if (entry)
		entry->h_name = (char *)host->name;
	return entry;
}

EXPORT int getaddrinfo(const char *node, const char *service, const struct addrinfo *hints,
		       struct addrinfo **result)
{
	struct addrinfo asked = hints ? *hints : (struct addrinfo){ .ai_flags = AI_V4MAPPED };
	const struct host_identity *host =
		asked.ai_flags & AI_NUMERICHOST ? NULL : host_named(node);

	if (!host)
		return NEXT(getaddrinfo)(node, service, hints, result);
	/* The host has an IPv4 address, whatever the machine has. */
	asked.ai_flags &= ~AI_ADDRCONFIG;

	int err = NEXT(getaddrinfo)(digits_of(host).text, service, &asked, result);
	char *name = !err && (*result)->ai_canonname ? strdup(host->name) : NULL;

	if (name) {
		free((*result)->ai_canonname);
		(*result)->ai_canonname = name;
	}
	return err;
}

EXPORT int getnameinfo(const struct sockaddr *address, socklen_t length, char *node,
		       socklen_t node_size, char *service, socklen_t service_size, int flags)
{
	const struct sockaddr_in *ipv4 = (const void *)address;
	const struct host_identity *host = NULL;

	if (address && length >= sizeof(*ipv4) && node && node_size && !(flags & NI_NUMERICHOST))
		host = host_at(address->sa_family, &ipv4->sin_addr, sizeof(ipv4->sin_addr));
	if (!host)
		return NEXT(getnameinfo)(address, length, node, node_size, service, service_size,
					 flags);
	if (snprintf(node, node_size, "%s", host->name) >= (int)node_size)
		return EAI_OVERFLOW;
	return service && service_size ? NEXT(getnameinfo)(address, length, NULL, 0, service,
							   service_size, flags & ~NI_NAMEREQD)
				       : 0;
}

static struct hostent *entry_of(const struct host_identity *host, int family)
{
	return with_name(NEXT(gethostbyname2)(digits_of(host).text, family), host);
}

static int fill_entry(const struct host_identity *host, int family, struct hostent *entry,
		      char *buffer, size_t size, struct hostent **result, int *error)
{
	int err = NEXT(gethostbyname2_r)(digits_of(host).text, family, entry, buffer, size, result,
					 error);

	with_name(*result, host);
	return err;
}

EXPORT struct hostent *gethostbyname(const char *name)
{
	const struct host_identity *host = host_named(name);

	return host ? entry_of(host, AF_INET) : NEXT(gethostbyname)(name);
}

EXPORT struct hostent *gethostbyname2(const char *name, int family)
{
	const struct host_identity *host = host_named(name);

	return host ? entry_of(host, family) : NEXT(gethostbyname2)(name, family);
}

EXPORT struct hostent *gethostbyaddr(const void *address, socklen_t length, int family)
{
	const struct host_identity *host = host_at(family, address, length);

	return host ? entry_of(host, family) : NEXT(gethostbyaddr)(address, length, family);
}

EXPORT int gethostbyname_r(const char *name, struct hostent *entry, char *buffer, size_t size,
			   struct hostent **result, int *error)
{
	const struct host_identity *host = host_named(name);

	return host ? fill_entry(host, AF_INET, entry, buffer, size, result, error)
		    : NEXT(gethostbyname_r)(name, entry, buffer, size, result, error);
}

EXPORT int gethostbyname2_r(const char *name, int family, struct hostent *entry, char *buffer,
			    size_t size, struct hostent **result, int *error)
{
	const struct host_identity *host = host_named(name);

	return host ? fill_entry(host, family, entry, buffer, size, result, error)
		    : NEXT(gethostbyname2_r)(name, family, entry, buffer, size, result, error);
}

EXPORT int gethostbyaddr_r(const void *address, socklen_t length, int family, struct hostent *entry,
			   char *buffer, size_t size, struct hostent **result, int *error)
{
	const struct host_identity *host = host_at(family, address, length);

	return host ? fill_entry(host, family, entry, buffer, size, result, error)
		    : NEXT(gethostbyaddr_r)(address, length, family, entry, buffer, size, result,
					    error);
}

/* Its name is real, so that lookups by name work; libfabric skips any with IFF_LOOPBACK. */
static struct ifaddrs host_interface;
static struct ifaddrs loopback_interface;

static struct ifaddrs describe_interface(struct sockaddr_in room[static 2], uint32_t address,
					 uint32_t mask, unsigned int flags)
{
	room[0] = (struct sockaddr_in){ AF_INET, .sin_addr.s_addr = htonl(address) };
	room[1] = (struct sockaddr_in){ AF_INET, .sin_addr.s_addr = htonl(mask) };
	return (struct ifaddrs){
		.ifa_name = "lo",
		.ifa_flags = IFF_UP | IFF_RUNNING | flags,
		.ifa_addr = (struct sockaddr *)&room[0],
		.ifa_netmask = (struct sockaddr *)&room[1],
	};
}

static void describe_host_interface(void)
{
	static struct sockaddr_in room[4];
	const struct host_identity *host = host_named(session_host_name());

	if (!host || host->own_network)
		return;
	host_interface = describe_interface(room, host->address, IN_CLASSB_NET, 0);
	loopback_interface =
		describe_interface(room + 2, INADDR_LOOPBACK, IN_CLASSA_NET, IFF_LOOPBACK);
}

/* False if the host's interfaces are real. */
static bool has_host_interface(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, describe_host_interface);
	return host_interface.ifa_name;
}

/* With --wire, programs must go on choosing the machine's address before the host's. */
static bool gives_way_to_host(const char *interface, const struct sockaddr *address)
{
	return address && address->sa_family == AF_INET && !strcmp(interface, "lo") &&
	       ((struct sockaddr_in *)address)->sin_addr.s_addr == htonl(INADDR_LOOPBACK) &&
	       has_host_interface() && own_name();
}

void names_mend_interface_address(struct ifreq *request)
{
	if (gives_way_to_host(request->ifr_name, &request->ifr_addr))
		request->ifr_addr = *host_interface.ifa_addr;
}

/*
 * Programs go from the device to its interface, and take the first address of that. So the host's
 * takes the place of 127.0.0.1, which goes to the end. freeifaddrs() frees the list as one block,
 * so it never meets an entry put there.
 */
EXPORT int getifaddrs(struct ifaddrs **list)
{
	struct ifaddrs *last = &host_interface;
	int result = NEXT(getifaddrs)(list);

	if (result || !*list || !has_host_interface())
		return result;
	for (; *list; list = &(*list)->ifa_next) {
		struct ifaddrs *next = (*list)->ifa_next;

		if (!gives_way_to_host((*list)->ifa_name, (*list)->ifa_addr))
			continue;
		**list = host_interface;
		(*list)->ifa_next = next;
		last = &loopback_interface;
	}
	*list = last;
	return 0;
}

/* On a machine with real adapters, RDMA netlink would lead librdmacm to the real rdma_cm. */
EXPORT int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA && session_configured()) {
		errno = EPROTONOSUPPORT;
		return -1;
	}
	return NEXT(socket)(domain, type, protocol);
}
