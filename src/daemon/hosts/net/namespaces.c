/*
 * Makes the namespaces. The daemon enters none of them, so that it still sees every user and
 * process as it is. A child, the *maker*, does, and hands back sockets that it has opened inside.
 * The daemon may do anything through those, because its user owns the user namespace.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libmnl/libmnl.h>
#include <linux/sockios.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/hosts/net/state.h"
#include "ipc/own_network.h"

/* The sockets that the maker opens, in this order. A request's status says how many it wants. */
enum {
	SOCKET_ROUTING,
	SOCKET_SOCKETS,
	SOCKET_RELAY, /* only the hub has one */
	SOCKET_KINDS,
};

struct maker {
	pid_t pid;
	int socket;
};

/*
 * Only for speed, so it may fail. Each interface that comes up with IPv6 gets a route for
 * multicast, for which the kernel walks through those of all the others.
 */
static void switch_off_ipv6(void)
{
	int fd = syscall(SYS_openat, AT_FDCWD, "/proc/sys/net/ipv6/conf/default/disable_ipv6",
			 O_WRONLY);

	syscall(SYS_write, fd, "1", 1);
	syscall(SYS_close, fd);
}

static int move_to_new_network(struct message *answer, int count)
{
	static const int kinds[SOCKET_KINDS][2] = {
		[SOCKET_ROUTING] = { AF_NETLINK, NETLINK_ROUTE },
		[SOCKET_SOCKETS] = { AF_NETLINK, NETLINK_SOCK_DIAG },
		[SOCKET_RELAY] = { AF_PACKET, 0 },
	};

	if (unshare(CLONE_NEWNET))
		return -errno;
	if (count > SOCKET_RELAY)
		switch_off_ipv6();
	for (int i = 0; i < count; i++) {
		int fd = syscall(SYS_socket, kinds[i][0], SOCK_RAW, kinds[i][1]);

		if (fd < 0)
			return -errno;
		message_add_fd(answer, fd);
	}
	return 0;
}

/* libc does not know of this process, so it makes only system calls. It ends with the socket. */
static _Noreturn void serve(int socket)
{
	struct message message;

	while (!message_receive(socket, &message)) {
		message.header.status = move_to_new_network(&message, message.header.status);
		message_send(socket, &message);
		message_close_fds(&message);
	}
	for (;;)
		syscall(SYS_exit_group, 0);
}

/* Not by fork() and unshare(), which fails if a sanitizer has given the child a thread. */
static int maker_start(struct maker *maker)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -errno;
	maker->socket = ends[0];
	maker->pid = syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);

	int err = maker->pid < 0 ? -errno : 0;

	if (!maker->pid) {
		syscall(SYS_close, ends[0]);
		serve(ends[1]);
	}
	close(ends[1]);
	return err;
}

static void maker_stop(const struct maker *maker)
{
	close(maker->socket);
	if (maker->pid > 0)
		waitpid(maker->pid, NULL, 0);
}

static int write_proc(const struct maker *maker, const char *name, const char *text)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/%s", maker->pid, name);
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	int err = fd < 0 || write(fd, text, strlen(text)) < 0 ? -errno : 0;

	close(fd);
	return err;
}

/* Maps every id that the daemon's own namespace has to itself. */
static int map_every_id(const struct maker *maker, const char *name)
{
	g_autofree char *path = g_strconcat("/proc/self/", name, NULL);
	g_autoptr(GString) map = g_string_new(NULL);
	FILE *ours = fopen(path, "re");
	uint32_t first;
	uint32_t count;

	if (!ours)
		return -errno;
	while (fscanf(ours, "%" SCNu32 " %*s %" SCNu32, &first, &count) == 2)
		g_string_append_printf(map, "%u %u %u\n", first, first, count);
	fclose(ours);
	return write_proc(maker, name, map->str);
}

static int map_one_id(const struct maker *maker, const char *name, unsigned int id)
{
	g_autofree char *map = g_strdup_printf("%u %u 1\n", id, id);

	return write_proc(maker, name, map);
}

/* Only root may map others than itself, and its programs expect that they can become them. */
static int map_ids(const struct maker *maker)
{
	if (!geteuid())
		return map_every_id(maker, "uid_map") ?: map_every_id(maker, "gid_map");

	int err = write_proc(maker, "setgroups", "deny");

	if (!err)
		err = map_one_id(maker, "uid_map", geteuid());
	return err ? err : map_one_id(maker, "gid_map", getegid());
}

/* `relay` is NULL for a host. */
static int make_namespace(const struct maker *maker, struct namespace *namespace, int *relay)
{
	struct message message;

	message_init(&message, 0, NULL, 0);
	message.header.status = relay ? SOCKET_KINDS : SOCKET_RELAY;

	int err = message_send(maker->socket, &message) ?: message_receive(maker->socket, &message);

	if (!err)
		err = message.header.flags & MESSAGE_FDS_LOST ? -EMFILE : message.header.status;
	if (err) {
		message_close_fds(&message);
		return err;
	}
	namespace->routing = mnl_socket_fdopen(message.fds[SOCKET_ROUTING]);
	namespace->sockets = mnl_socket_fdopen(message.fds[SOCKET_SOCKETS]);
	if (relay)
		*relay = message.fds[SOCKET_RELAY];
	return 0;
}

bool namespaces_create(struct net *net, GString *error)
{
	struct maker maker = { -1, -1 };
	int err = maker_start(&maker) ?: map_ids(&maker);
	const char *kind = err ? "user" : "network";

	if (!err)
		err = make_namespace(&maker, &net->hub, &net->relay.fd);
	for (unsigned int i = 0; !err && i < net->fabric->host_count; i++)
		err = make_namespace(&maker, &net->hosts[i], NULL);
	maker_stop(&maker);
	if (err)
		g_string_printf(error, "--net own cannot make a %s namespace (%s): %s", kind,
				g_strerror(-err), advice_on_namespaces(err));
	return !err;
}

static void namespace_close(struct namespace *namespace)
{
	g_clear_pointer(&namespace->routing, mnl_socket_close);
	g_clear_pointer(&namespace->sockets, mnl_socket_close);
}

void namespaces_close(struct net *net)
{
	for (unsigned int i = 0; i < net->fabric->host_count; i++)
		namespace_close(&net->hosts[i]);
	namespace_close(&net->hub);
	close(net->relay.fd);
}

int namespace_open(const struct namespace *namespace)
{
	int fd = ioctl(mnl_socket_get_fd(namespace->routing), SIOCGSKNS);

	return fd < 0 ? -errno : fd;
}
