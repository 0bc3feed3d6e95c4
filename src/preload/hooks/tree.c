#include "preload/hooks/tree.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>

#include "preload/libc.h"

static const char *const roots[] = {
	"/sys/class/infiniband",	   "/sys/class/infiniband_verbs",
	"/sys/class/infiniband_mad",	   "/sys/class/misc/rdma_cm",
	("/sys/devices/" DEVICE_PCI_BUS),  "/dev/infiniband",
	"/proc/sys/kernel/random/boot_id",
};

static atomic_bool visited;	   /* so relative paths may lead into the tree */
static atomic_bool among_counters; /* the working directory is one of counters */

static const char *skip_separators(const char *path)
{
	while (path[0] == '/' || (path[0] == '.' && path[1] == '/'))
		path++;
	return path;
}

/* What follows `root` in the path, or NULL. Takes "//" and "/./" for "/". */
static const char *below(const char *path, const char *root)
{
	for (; *root; root++) {
		if (*path != *root)
			return NULL;
		path = *root == '/' ? skip_separators(path) : path + 1;
	}
	return !*path || *path == '/' ? path : NULL;
}

static bool is_ours(const char *path)
{
	for (size_t i = 0; i < sizeof(roots) / sizeof(*roots); i++)
		if (below(path, roots[i]))
			return session_configured();
	return false;
}

/*
 * By a connection of its own: looking at sysfs does not attach a process, so a crash of the host
 * leaves the operator's shells alone.
 */
static void ask_daemon(bool counters)
{
	static atomic_bool made;

	if (made && !counters)
		return;

	struct tree_request request = { .counters = counters };
	struct message message;
	int cause = errno;
	int socket = session_connect();

	if (socket >= 0) {
		snprintf(request.host, sizeof(request.host), "%s", session_host_name());
		message_init(&message, MSG_TREE, &request, sizeof(request));
		if (!message_send(socket, &message) && !message_receive(socket, &message)) {
			if (message.header.status)
				session_complain("cannot make the sysfs of %s in %s: %s",
						 request.host, session_directory(),
						 strerror(-message.header.status));
			made = true;
		}
		syscall(SYS_close, socket);
	}
	errno = cause;
}

static size_t write_prefix(char buffer[static TREE_PATH_SIZE])
{
	return snprintf(buffer, TREE_PATH_SIZE, "%s/" FABRIC_TREES "/%s", session_directory(),
			session_host_name());
}

static bool names_counters(const char *path)
{
	return strstr(path, "counters");
}

void tree_note_directory(const char *path)
{
	if (is_ours(path))
		visited = true;
	among_counters = visited && names_counters(path);
}

/* A shell may have changed into the tree before it started this process. */
__attribute__((constructor)) static void note_working_directory(void)
{
	const char *directory = getenv("PWD");

	if (directory)
		tree_note_directory(directory);
}

const char *tree_path(const char *path, char buffer[static TREE_PATH_SIZE])
{
	if (!path)
		return path;
	/* Where a relative path starts is not worth finding out: a needless update does no harm. */
	if (path[0] != '/' && visited && (among_counters || names_counters(path)))
		ask_daemon(true);
	if (!is_ours(path))
		return path;
	visited = true;
	ask_daemon(names_counters(path));

	size_t length = write_prefix(buffer);

	/* No path in the tree is so long; the empty one gives ENOENT. */
	if (length + strlen(path) >= TREE_PATH_SIZE)
		return "";
	memcpy(buffer + length, path, strlen(path) + 1);
	return buffer;
}

char *tree_hide(char *path)
{
	char prefix[TREE_PATH_SIZE];

	if (!path || !session_configured())
		return path;

	size_t length = write_prefix(prefix);

	if (!strncmp(path, prefix, length) && path[length] == '/')
		memmove(path, path + length, strlen(path + length) + 1);
	return path;
}

const char *tree_device_name(const char *path)
{
	const char *rest = path ? below(path, "/dev/infiniband") : NULL;
	const char *name = rest ? skip_separators(rest) : "";

	return *name && *name != '.' && session_configured() ? name : NULL;
}
