#include "warden/silence.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "proc/tcp_table.h"

#ifndef PIDFD_THREAD
#define PIDFD_THREAD O_EXCL /* since Linux 6.9 */
#endif

/*
 * No packet arrives with so many hops left, so all are dropped. The two timers would make the
 * socket give up on its peer, and tell it so.
 */
static const struct setting {
	int level;
	int name;
	int value;
} settings[] = {
	{ IPPROTO_IP, IP_MINTTL, SILENT_TTL },
	{ IPPROTO_IPV6, IPV6_MINHOPCOUNT, SILENT_TTL },
	{ SOL_SOCKET, SO_KEEPALIVE, 0 },
	{ IPPROTO_TCP, TCP_USER_TIMEOUT, 0 },
};

struct silent_socket {
	int fd;
	int before[G_N_ELEMENTS(settings)];
};

/* One call of silence_begin(). */
struct sweep {
	struct silence *silence;
	const struct captives *captives;
	bool for_good;
	GPtrArray *warnings;
	GHashTable *seen; /* inodes */
	GHashTable
		*outsiders; /* by inode, the command of a process that has it and is no captive */
	GArray *table;	    /* of struct tcp_entry; like `outsiders`, read when it is needed */
};

static struct silent_socket *make_silent(int fd)
{
	struct silent_socket *socket = g_new0(struct silent_socket, 1);

	socket->fd = fd;
	for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
		getsockopt(fd, settings[i].level, settings[i].name, &socket->before[i],
			   &(socklen_t){ sizeof(int) });
		setsockopt(fd, settings[i].level, settings[i].name, &settings[i].value,
			   sizeof(int));
	}
	return socket;
}

static void restore(void *key, void *value, void *context)
{
	struct silent_socket *socket = value;

	for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
		setsockopt(socket->fd, settings[i].level, settings[i].name, &socket->before[i],
			   sizeof(int));
}

static void socket_free(void *socket)
{
	close(((struct silent_socket *)socket)->fd);
	g_free(socket);
}

void silence_undo(struct silence *silence)
{
	if (silence->sockets)
		g_hash_table_foreach(silence->sockets, restore, NULL);
	silence_forget(silence);
}

void silence_forget(struct silence *silence)
{
	g_clear_pointer(&silence->sockets, g_hash_table_unref);
}

/*
 * A connection cannot be closed without sending something. But a peer drops a segment with an MD5
 * signature that it does not expect, so the closing is made a signed reset.
 */
static void doom(void *key, void *value, void *context)
{
	const struct silent_socket *socket = value;
	struct tcp_md5sig signature = { .tcpm_keylen = 1 };

	if (!getpeername(socket->fd, (struct sockaddr *)&signature.tcpm_addr,
			 &(socklen_t){ sizeof(signature.tcpm_addr) }))
		setsockopt(socket->fd, IPPROTO_TCP, TCP_MD5SIG, &signature, sizeof(signature));
	setsockopt(socket->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		   sizeof(struct linger));
}

void silence_each(const struct silence *silence, void (*visit)(int fd))
{
	g_autoptr(GList) sockets = g_hash_table_get_values(silence->sockets);

	for (const GList *link = sockets; link; link = link->next)
		visit(((struct silent_socket *)link->data)->fd);
}

static char *path_of(pid_t thread, int fd)
{
	return g_strdup_printf("/proc/%d/fd/%d", thread, fd);
}

/* NULL unless it is a socket. */
static void *inode_of(pid_t thread, int fd)
{
	static const char prefix[] = "socket:[";
	g_autofree char *path = path_of(thread, fd);
	g_autofree char *target = g_file_read_link(path, NULL);

	return target && g_str_has_prefix(target, prefix)
		       ? GSIZE_TO_POINTER(g_ascii_strtoull(target + strlen(prefix), NULL, 10))
		       : NULL;
}

static bool is_tcp(pid_t thread, int fd)
{
	g_autofree char *path = path_of(thread, fd);
	char protocol[16] = "";

	getxattr(path, "system.sockprotoname", protocol, sizeof(protocol) - 1);
	return g_str_has_prefix(protocol, "TCP");
}

static GHashTable *find_outsiders(const struct captives *captives)
{
	GHashTable *outsiders = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GArray) pids = proc_list("/proc");
	struct resident resident;

	for (unsigned int i = 0; i < pids->len; i++) {
		pid_t pid = g_array_index(pids, int, i);

		if (pid == getpid() || captives_find(captives, pid) ||
		    !resident_read(&resident, pid))
			continue;

		g_autoptr(GArray) fds = proc_list("/proc/%d/fd", pid);

		for (unsigned int k = 0; k < fds->len; k++) {
			void *inode = inode_of(pid, g_array_index(fds, int, k));

			if (inode)
				g_hash_table_insert(outsiders, inode, g_strdup(resident.command));
		}
	}
	return outsiders;
}

static void warn(struct sweep *sweep, const struct captive *captive, const struct tcp_entry *entry,
		 const char *reason)
{
	g_autofree char *name = tcp_entry_describe(entry);

	g_ptr_array_add(sweep->warnings,
			g_strdup_printf("%s, of %s (process %d), is not silent: %s", name,
					captive->resident.command, captive->resident.pid, reason));
}

/* NULL for a socket that neither listens nor is connected. */
static const struct tcp_entry *find_entry(struct sweep *sweep, pid_t thread, const void *inode)
{
	if (!sweep->table)
		sweep->table = tcp_table_read(thread);
	for (unsigned int i = 0; i < sweep->table->len; i++)
		if (g_array_index(sweep->table, struct tcp_entry, i).inode ==
		    GPOINTER_TO_SIZE(inode))
			return &g_array_index(sweep->table, struct tcp_entry, i);
	return NULL;
}

/* For a listener, the kernel gives the length of its queue as tcpi_unacked. */
static bool has_queue(int fd)
{
	struct tcp_info info = { 0 };

	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
	return info.tcpi_state == TCP_LISTEN && info.tcpi_unacked;
}

/* A connection in a listener's queue can be reached only by accepting it, and cannot be put back.
 */
static void warn_of_queue(struct sweep *sweep, const struct captive *captive,
			  const struct tcp_entry *listener)
{
	for (unsigned int i = 0; listener && i < sweep->table->len; i++) {
		const struct tcp_entry *entry = &g_array_index(sweep->table, struct tcp_entry, i);

		if (!entry->inode && entry->state == TCP_ESTABLISHED &&
		    entry->local.port == listener->local.port)
			warn(sweep, captive, entry, "it has not been accepted yet");
	}
}

static void take_queue(struct silence *silence, int listener)
{
	struct stat status;
	int fd;

	while (has_queue(listener) && (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0) {
		fstat(fd, &status);
		g_hash_table_insert(silence->sockets, GSIZE_TO_POINTER(status.st_ino),
				    make_silent(fd));
	}
}

/* A copy of the descriptor, or a negative errno. */
static int copy_descriptor(const struct captive *captive, pid_t thread, int fd)
{
	int pidfd = pidfd_open(thread, thread == captive->resident.pid ? 0 : PIDFD_THREAD);
	int copy = pidfd < 0 ? -1 : pidfd_getfd(pidfd, fd, 0);
	int cause = errno;

	close(pidfd);
	return copy < 0 ? -cause : copy;
}

static bool is_silent(int fd)
{
	int least = 0;

	getsockopt(fd, IPPROTO_IP, IP_MINTTL, &least, &(socklen_t){ sizeof(least) });
	return least == SILENT_TTL;
}

/*
 * The warden of another PID namespace may have been here first, and then the socket is left to it.
 * Returns why the socket is not silent, or NULL.
 */
static char *take(struct sweep *sweep, const struct captive *captive, pid_t thread, int fd)
{
	void *inode = inode_of(thread, fd);

	if (!sweep->outsiders)
		sweep->outsiders = find_outsiders(sweep->captives);

	const char *outsider = g_hash_table_lookup(sweep->outsiders, inode);

	if (!g_strcmp0(outsider, WARDEN_NAME))
		return NULL;
	if (outsider)
		return g_strdup_printf("%s has it open too, and goes on running", outsider);

	int copy = copy_descriptor(captive, thread, fd);

	if (copy == -EPERM || copy == -ENOSYS)
		return g_strdup("weft may not trace the process; in Docker, add "
				"--cap-add SYS_PTRACE, or use --net own");
	if (copy < 0)
		return g_strdup(g_strerror(-copy));
	if (is_silent(copy))
		close(copy);
	else
		g_hash_table_insert(sweep->silence->sockets, inode, make_silent(copy));
	return NULL;
}

static void visit_socket(struct sweep *sweep, const struct captive *captive, pid_t thread, int fd)
{
	void *inode = inode_of(thread, fd);

	if (!inode || !g_hash_table_add(sweep->seen, inode) || !is_tcp(thread, fd))
		return;

	GHashTable *sockets = sweep->silence->sockets;
	g_autofree char *reason =
		g_hash_table_contains(sockets, inode) ? NULL : take(sweep, captive, thread, fd);
	const struct silent_socket *socket = g_hash_table_lookup(sockets, inode);

	if (reason && find_entry(sweep, thread, inode))
		warn(sweep, captive, find_entry(sweep, thread, inode), reason);
	else if (socket && !sweep->for_good && has_queue(socket->fd))
		warn_of_queue(sweep, captive, find_entry(sweep, thread, inode));
}

static void visit_process(struct sweep *sweep, const struct captive *captive)
{
	/* The main thread may have ended, and then only the others have descriptors. */
	pid_t thread = resident_living_thread(captive->resident.pid);
	g_autofree char *path = g_strdup_printf("/proc/%d/root", thread);
	g_autoptr(GArray) fds = proc_list("/proc/%d/fd", thread);
	char target;

	/* This link takes the same rights as those of descriptors. */
	if (readlink(path, &target, 1) < 0 && errno == EACCES)
		g_ptr_array_add(
			sweep->warnings,
			g_strdup_printf("any connections of %s (process %d) are not silent: "
					"it is not dumpable, or is another user's",
					captive->resident.command, captive->resident.pid));
	for (unsigned int i = 0; i < fds->len; i++)
		visit_socket(sweep, captive, thread, g_array_index(fds, int, i));
}

void silence_begin(struct silence *silence, const struct captives *captives, bool for_good,
		   GPtrArray *warnings)
{
	struct sweep sweep = { silence, captives, for_good, warnings,
			       g_hash_table_new(NULL, NULL) };

	if (!silence->sockets)
		silence->sockets = g_hash_table_new_full(NULL, NULL, NULL, socket_free);
	for (const GList *link = captives->all.head; link; link = link->next)
		visit_process(&sweep, link->data);

	g_autoptr(GList) sockets = g_hash_table_get_values(silence->sockets);

	for (const GList *link = sockets; for_good && link; link = link->next)
		take_queue(silence, ((struct silent_socket *)link->data)->fd);
	if (for_good)
		g_hash_table_foreach(silence->sockets, doom, NULL);
	g_hash_table_unref(sweep.seen);
	g_clear_pointer(&sweep.outsiders, g_hash_table_unref);
	g_clear_pointer(&sweep.table, g_array_unref);
}
