#include "preload/hooks/tree.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>

#include "preload/libc.h"

/* All that is in these is the host's. One that ends with a colon stands for names that begin so. */
static const char *const roots[] = {
	"/sys/class/infiniband",
	"/sys/class/infiniband_verbs",
	"/sys/class/infiniband_mad",
	"/sys/class/misc/rdma_cm",
	("/sys/class/pci_bus/" DEVICE_PCI_DOMAIN),
	("/sys/devices/pci" DEVICE_PCI_DOMAIN),
	(SYSFS_PCI_FUNCTIONS "/" DEVICE_PCI_DOMAIN),
	"/dev/infiniband",
	"/proc/sys/kernel/random/boot_id",
};

/*
 * Directories with entries of both the host and the machine. The tree's copies have a link for each
 * of the machine's. These hold only links anyway, so the copies serve for every purpose.
 */
static const char *const shared_links[] = { "/sys/class/misc", "/sys/class/pci_bus",
					    SYSFS_PCI_FUNCTIONS };
/* This one holds directories, which a walk must still enter, so its copy serves only for names. */
#define SHARED_CLASSES "/sys/class"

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
	return !*path || *path == '/' || root[-1] == ':' ? path : NULL;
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

/* `path` may be `buffer`. */
static const char *redirect(const char *path, char buffer[static TREE_PATH_SIZE])
{
	char prefix[TREE_PATH_SIZE];
	size_t length = write_prefix(prefix);

	visited = true;
	ask_daemon(names_counters(path));
	/* No path in the tree is so long; the empty one gives ENOENT. */
	if (length + strlen(path) >= TREE_PATH_SIZE)
		return "";
	memmove(buffer + length, path, strlen(path) + 1);
	memcpy(buffer, prefix, length);
	return buffer;
}

/* The same for a path in a shared directory, which the machine still has when the fabric has gone.
 */
static const char *redirect_shared(const char *path, char buffer[static TREE_PATH_SIZE])
{
	if (!session_configured())
		return path;
	ask_daemon(false);
	write_prefix(buffer);

	int cause = errno;
	bool there = !NEXT(access)(buffer, F_OK);

	errno = cause;
	return there ? redirect(path, buffer) : path;
}

static bool is_exactly(const char *path, const char *directory)
{
	const char *rest = below(path, directory);

	return rest && !*skip_separators(rest);
}

/* Whether the first name after the directory has a wildcard. */
static bool searches(const char *pattern, const char *directory)
{
	const char *rest = below(pattern, directory);

	rest = rest ? skip_separators(rest) : "";
	return strcspn(rest, "*?[") < strcspn(rest, "/");
}

static bool any_shared_links(bool (*test)(const char *path, const char *directory),
			     const char *path)
{
	for (size_t i = 0; i < sizeof(shared_links) / sizeof(*shared_links); i++)
		if (test(path, shared_links[i]))
			return true;
	return false;
}

/* Writes the path of a descriptor or of AT_FDCWD, and returns its length; 0 if it is not known. */
static size_t find_path(int fd, char buffer[static TREE_PATH_SIZE])
{
	char link[32] = "/proc/self/cwd";
	int cause = errno;

	if (fd != AT_FDCWD)
		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);

	ssize_t length = NEXT(readlink)(link, buffer, TREE_PATH_SIZE - 1);

	errno = cause;
	buffer[length < 0 ? 0 : length] = '\0';
	return strlen(buffer);
}

/* Finding where a path starts costs a system call, so only one that names a root gets that. */
static const char *relative_path(int directory, const char *path,
				 char buffer[static TREE_PATH_SIZE])
{
	/* A needless update does no harm. */
	if (visited && (among_counters || names_counters(path)))
		ask_daemon(true);
	if (!strstr(path, "infiniband") && !strstr(path, DEVICE_PCI_DOMAIN))
		return path;

	size_t length = find_path(directory, buffer);

	if (!length || length + 1 + strlen(path) >= TREE_PATH_SIZE)
		return path;
	buffer[length] = '/';
	memcpy(buffer + length + 1, path, strlen(path) + 1);
	return is_ours(buffer) ? redirect(buffer, buffer) : path;
}

const char *tree_path(int directory, const char *path, char buffer[static TREE_PATH_SIZE])
{
	if (!path)
		return path;
	if (path[0] != '/')
		return relative_path(directory, path, buffer);
	if (is_ours(path))
		return redirect(path, buffer);
	return any_shared_links(is_exactly, path) ? redirect_shared(path, buffer) : path;
}

const char *tree_path_to_list(int directory, const char *path, char buffer[static TREE_PATH_SIZE])
{
	return path && is_exactly(path, SHARED_CLASSES) ? redirect_shared(path, buffer)
							: tree_path(directory, path, buffer);
}

/* What a relative pattern finds must be relative too, so it is left as it is. */
const char *tree_pattern(const char *path, char buffer[static TREE_PATH_SIZE])
{
	if (!path || path[0] != '/')
		return path;
	return searches(path, SHARED_CLASSES) || any_shared_links(searches, path)
		       ? redirect_shared(path, buffer)
		       : tree_path(AT_FDCWD, path, buffer);
}

const char *tree_path_of_file(int fd, char buffer[static TREE_PATH_SIZE])
{
	static const char replaced[] = " (deleted)";
	struct stat status;

	if (!visited || NEXT(fstat)(fd, &status) || !S_ISREG(status.st_mode) ||
	    status.st_mode & 0222)
		return NULL;

	size_t length = find_path(fd, buffer);

	if (length > strlen(replaced) && !strcmp(buffer + length - strlen(replaced), replaced))
		buffer[length - strlen(replaced)] = '\0';
	return is_ours(tree_hide(buffer)) ? redirect(buffer, buffer) : NULL;
}

size_t tree_prefix_length(const char *path)
{
	char prefix[TREE_PATH_SIZE];
	size_t length = session_configured() ? write_prefix(prefix) : 0;

	return length && !strncmp(path, prefix, length) && path[length] == '/' ? length : 0;
}

char *tree_hide(char *path)
{
	size_t length = path ? tree_prefix_length(path) : 0;

	if (length)
		memmove(path, path + length, strlen(path + length) + 1);
	return path;
}

const char *tree_device_name(const char *path)
{
	const char *rest = path ? below(path, "/dev/infiniband") : NULL;
	const char *name = rest ? skip_separators(rest) : "";

	return *name && *name != '.' && session_configured() ? name : NULL;
}
