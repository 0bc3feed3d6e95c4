/* The hosts' names and addresses, as the resolver and the list of interfaces give them. */
#include "preload/hooks/names.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <net/if.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "ipc/addresses.h"
#include "preload/libc.h"

enum {
	PORT_NAME_SIZE = HOST_NAME_SIZE + sizeof(PORT_NAME_INFIX "15")
};

/* What a name or an address leads to. */
struct port {
	const struct host_identity *host; /* NULL if it is none of the fabric's */
	unsigned int index;
};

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

static const struct host_identity *host_with_name(const char *name, size_t length)
{
	for (size_t i = length < HOST_NAME_SIZE ? count_hosts() : 0; i--;)
		if (!strncasecmp(hosts[i].name, name, length) && !hosts[i].name[length])
			return &hosts[i];
	return NULL;
}

static const struct host_identity *host_named(const char *name)
{
	return name ? host_with_name(name, strlen(name)) : NULL;
}

static struct port port_of(const struct host_identity *host, unsigned int index)
{
	return (struct port){ host && index < host->port_count ? host : NULL, index };
}

/* A host's own name leads to its port 0. */
static struct port port_named(const char *name)
{
	const struct host_identity *host = host_named(name);
	unsigned int index = 0;

	if (name && !host) {
		size_t length = port_name_split(name, &index);

		host = length ? host_with_name(name, length) : NULL;
	}
	return port_of(host, index);
}

static struct port port_at(int family, const void *address, size_t length)
{
	uint32_t ipv4;

	if (family != AF_INET || length < sizeof(ipv4) || !count_hosts())
		return (struct port){ NULL };
	memcpy(&ipv4, address, sizeof(ipv4));

	uint32_t offset = ntohl(ipv4) - hosts[0].address;
	uint32_t size = ip_subnet_size(hosts[0].own_network);

	return port_of(offset % size < host_count ? &hosts[offset % size] : NULL, offset / size);
}

/* In host byte order. */
static uint32_t address_of(struct port port)
{
	return port.host->address + port.index * ip_subnet_size(port.host->own_network);
}

/* For port 0 that is the host's own name, and `room` is not used. */
static const char *name_of(struct port port, char room[static PORT_NAME_SIZE])
{
	if (!port.index)
		return port.host->name;
	snprintf(room, PORT_NAME_SIZE, PORT_NAME_FORMAT, port.host->name,
		 port.index % HOST_MAX_PORTS);
	return room;
}

in_addr_t names_source_for(struct in_addr destination)
{
	struct port far = port_at(AF_INET, &destination, sizeof(destination));
	const struct host_identity *own = far.host ? host_named(session_host_name()) : NULL;

	if (!own || own->own_network)
		return 0;
	return htonl(address_of(port_of(own, far.index < own->port_count ? far.index : 0)));
}

bool names_host_is_down(struct in_addr address)
{
	const struct host_identity *host = port_at(AF_INET, &address, sizeof(address)).host;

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

static struct digits digits_of(struct port port)
{
	struct digits digits;

	inet_ntop(AF_INET, &(uint32_t){ htonl(address_of(port)) }, digits.text,
		  sizeof(digits.text));
	return digits;
}

static struct hostent *with_name(struct hostent *entry, struct port port, char *room)
{
	if (entry)
		entry->h_name = (char *)name_of(port, room);
	return entry;
}

EXPORT int getaddrinfo(const char *node, const char *service, const struct addrinfo *hints,
		       struct addrinfo **result)
{
	struct addrinfo asked = hints ? *hints : (struct addrinfo){ .ai_flags = AI_V4MAPPED };
	struct port port = port_named(asked.ai_flags & AI_NUMERICHOST ? NULL : node);
	char room[PORT_NAME_SIZE];

	if (!port.host)
		return NEXT(getaddrinfo)(node, service, hints, result);
	/* The host has an IPv4 address, whatever the machine has. */
	asked.ai_flags &= ~AI_ADDRCONFIG;

	int err = NEXT(getaddrinfo)(digits_of(port).text, service, &asked, result);
	char *name = !err && (*result)->ai_canonname ? strdup(name_of(port, room)) : NULL;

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
	struct port port = { NULL };
	char room[PORT_NAME_SIZE];

	if (address && length >= sizeof(*ipv4) && node && node_size && !(flags & NI_NUMERICHOST))
		port = port_at(address->sa_family, &ipv4->sin_addr, sizeof(ipv4->sin_addr));
	if (!port.host)
		return NEXT(getnameinfo)(address, length, node, node_size, service, service_size,
					 flags);
	if (snprintf(node, node_size, "%s", name_of(port, room)) >= (int)node_size)
		return EAI_OVERFLOW;
	return service && service_size ? NEXT(getnameinfo)(address, length, NULL, 0, service,
							   service_size, flags & ~NI_NAMEREQD)
				       : 0;
}

static struct hostent *entry_of(struct port port, int family)
{
	static char room[PORT_NAME_SIZE]; /* as static as the entry is */

	return with_name(NEXT(gethostbyname2)(digits_of(port).text, family), port, room);
}

/* A port's name goes at the end of the buffer. One too small for that gives ERANGE anyway. */
static int fill_entry(struct port port, int family, struct hostent *entry, char *buffer,
		      size_t size, struct hostent **result, int *error)
{
	size_t rest = !port.index	      ? size
		      : size > PORT_NAME_SIZE ? size - PORT_NAME_SIZE
					      : size != 0;
	int err = NEXT(gethostbyname2_r)(digits_of(port).text, family, entry, buffer, rest, result,
					 error);

	with_name(*result, port, buffer + rest);
	return err;
}

EXPORT struct hostent *gethostbyname(const char *name)
{
	struct port port = port_named(name);

	return port.host ? entry_of(port, AF_INET) : NEXT(gethostbyname)(name);
}

EXPORT struct hostent *gethostbyname2(const char *name, int family)
{
	struct port port = port_named(name);

	return port.host ? entry_of(port, family) : NEXT(gethostbyname2)(name, family);
}

EXPORT struct hostent *gethostbyaddr(const void *address, socklen_t length, int family)
{
	struct port port = port_at(family, address, length);

	return port.host ? entry_of(port, family) : NEXT(gethostbyaddr)(address, length, family);
}

EXPORT int gethostbyname_r(const char *name, struct hostent *entry, char *buffer, size_t size,
			   struct hostent **result, int *error)
{
	struct port port = port_named(name);

	return port.host ? fill_entry(port, AF_INET, entry, buffer, size, result, error)
			 : NEXT(gethostbyname_r)(name, entry, buffer, size, result, error);
}

EXPORT int gethostbyname2_r(const char *name, int family, struct hostent *entry, char *buffer,
			    size_t size, struct hostent **result, int *error)
{
	struct port port = port_named(name);

	return port.host ? fill_entry(port, family, entry, buffer, size, result, error)
			 : NEXT(gethostbyname2_r)(name, family, entry, buffer, size, result, error);
}

EXPORT int gethostbyaddr_r(const void *address, socklen_t length, int family, struct hostent *entry,
			   char *buffer, size_t size, struct hostent **result, int *error)
{
	struct port port = port_at(family, address, length);

	return port.host ? fill_entry(port, family, entry, buffer, size, result, error)
			 : NEXT(gethostbyaddr_r)(address, length, family, entry, buffer, size,
						 result, error);
}

/* Its name is real, so that lookups by name work; libfabric skips any with IFF_LOOPBACK. */
static struct ifaddrs host_interface;
static struct ifaddrs loopback_interface;

/* The interfaces of the host's other ports, by index. The kernel takes "lo:1" for "lo". */
static struct alias {
	struct ifaddrs interface;
	char name[IFNAMSIZ];
	struct sockaddr_in room[2];
} aliases[HOST_MAX_PORTS];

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
	for (unsigned int index = host->port_count - 1; index; index--) {
		struct alias *alias = &aliases[index];

		snprintf(alias->name, sizeof(alias->name), SHARED_ALIAS_FORMAT, index);
		alias->interface = describe_interface(alias->room, address_of(port_of(host, index)),
						      IN_CLASSB_NET, 0);
		alias->interface.ifa_name = alias->name;
		alias->interface.ifa_next = host_interface.ifa_next;
		host_interface.ifa_next = loopback_interface.ifa_next = &alias->interface;
	}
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

bool names_describe_alias(struct ifreq *request, bool mask)
{
	for (const struct ifaddrs *alias = has_host_interface() ? host_interface.ifa_next : NULL;
	     alias; alias = alias->ifa_next) {
		if (strncmp(alias->ifa_name, request->ifr_name, IFNAMSIZ))
			continue;
		request->ifr_addr = mask ? *alias->ifa_netmask : *alias->ifa_addr;
		return true;
	}
	return false;
}

/*
 * Programs go from the device to its interface, and take the first address of that. So the host's
 * takes the place of 127.0.0.1, which goes to the end, with the aliases. freeifaddrs() frees the
 * list as one block, so it never meets an entry put there.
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
