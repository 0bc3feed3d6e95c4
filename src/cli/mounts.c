/*
 * The machine's /sys stays in place, with all that is mounted in it, and the host's directories
 * are mounted over it. Nobody can make a mount point in sysfs, so a directory that must gain
 * entries is first *widened*: covered by a tmpfs, in which each of its own is mounted again.
 */
#include "cli/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/message.h"
#include "ipc/own_network.h"

#define ETC_HOSTS "/etc/hosts"
#define HIDDEN_SYSFS "/sys/class/net/sysfs"

/* Those that gain directories, each before any that lies in it. */
static const char *const widened[] = { "/sys/class", "/sys/class/misc", "/sys/devices" };

/* These return false with errno set. */

static bool bind_at(const char *source, const char *target)
{
	return !mount(source, target, NULL, MS_BIND | MS_REC, NULL);
}

static bool bind_directory(const char *source, const char *target)
{
	return (!mkdir(target, 0755) || errno == EEXIST) && bind_at(source, target);
}

static bool cover(const char *directory)
{
	return !mount("weft", directory, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=755");
}

/* `covered` leads to the directory as it was. Its entries are directories and links. */
static bool restore_entry(const char *covered, const char *directory, const char *name)
{
	g_autofree char *source = g_build_filename(covered, name, NULL);
	g_autofree char *target = g_build_filename(directory, name, NULL);
	g_autofree char *link = g_file_read_link(source, NULL);

	return link ? !symlink(link, target) : bind_directory(source, target);
}

static bool widen(const char *directory)
{
	/* In a run inside a run, open() would lead to the outer host's copy of the directory. */
	int fd = (int)syscall(SYS_openat, AT_FDCWD, directory, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return false;

	g_autofree char *covered = g_strdup_printf("/proc/self/fd/%d", fd);
	GDir *entries = g_dir_open(covered, 0, NULL);
	bool done = entries && cover(directory);

	for (const char *name; done && (name = g_dir_read_name(entries));)
		done = restore_entry(covered, directory, name);

	int cause = errno;

	g_clear_pointer(&entries, g_dir_close);
	close(fd);
	errno = cause;
	return done;
}

/* A new sysfs is refused unless it is as restricted as the machine's, and keeps times alike. */
static unsigned long sysfs_flags(void)
{
	struct statvfs machine = { 0 };

	statvfs("/sys", &machine);
	return (machine.f_flag & ST_RDONLY ? MS_RDONLY : 0) | MS_NOSUID | MS_NODEV | MS_NOEXEC |
	       (machine.f_flag & ST_NODIRATIME ? MS_NODIRATIME : 0) |
	       (machine.f_flag & ST_NOATIME    ? MS_NOATIME
		: machine.f_flag & ST_RELATIME ? MS_RELATIME
					       : MS_STRICTATIME);
}

/*
 * A sysfs lists the interfaces of the namespace that mounted it, so that part is from a new one.
 * The whole of it stays mounted, hidden under the host's /sys/class/net: the kernel lets a fabric
 * inside this host mount a sysfs only if there is one with nothing mounted in it.
 */
static bool show_interfaces(void)
{
	return cover("/sys/class/net") && !mkdir(HIDDEN_SYSFS, 0755) &&
	       !mount("sysfs", HIDDEN_SYSFS, "sysfs", sysfs_flags(), NULL) &&
	       bind_at(HIDDEN_SYSFS "/devices/virtual/net", SYSFS_VIRTUAL_INTERFACES);
}

static bool bind_from(const char *tree, const char *path)
{
	g_autofree char *source = g_build_filename(tree, path, NULL);

	return bind_directory(source, path);
}

/* The root of each adapter, and the list of functions unless this kernel has no PCI at all. */
static bool show_pci(const char *tree)
{
	g_autofree char *devices = g_build_filename(tree, "sys/devices", NULL);
	g_autoptr(GDir) entries = g_dir_open(devices, 0, NULL);

	for (const char *name; entries && (name = g_dir_read_name(entries));) {
		g_autofree char *root = g_build_filename("/sys/devices", name, NULL);

		if (strstr(name, DEVICE_PCI_DOMAIN) && !bind_from(tree, root))
			return false;
	}
	return entries && (bind_from(tree, SYSFS_PCI_FUNCTIONS) || errno == ENOENT);
}

/* For a run that comes from another host. The kernel refuses to unmount what is not the fabric's.
 */
static void uncover(void)
{
	for (size_t i = G_N_ELEMENTS(widened); i--;)
		umount2(widened[i], MNT_DETACH);
	umount2(SYSFS_PCI_FUNCTIONS, MNT_DETACH);
	umount2(ETC_HOSTS, MNT_DETACH);
}

static char *explain(const char *what)
{
	int cause = errno;

	return g_strdup_printf("--net own cannot mount %s (%s): %s", what, g_strerror(cause),
			       advice_on_namespaces(-cause));
}

char *mounts_become_host(const char *directory, const char *host)
{
	g_autofree char *names = g_build_filename(directory, FABRIC_ETC_HOSTS, NULL);
	g_autofree char *tree = g_build_filename(directory, FABRIC_TREES, host, NULL);

	uncover();
	for (size_t i = 0; i < G_N_ELEMENTS(widened); i++)
		if (!widen(widened[i]))
			return explain(widened[i]);
	if (!show_interfaces())
		return explain("a sysfs");
	for (const char *const *root = sysfs_roots; *root; root++)
		if (!bind_from(tree, *root))
			return explain(*root);
	if (!show_pci(tree))
		return explain("the adapters' PCI functions");
	return bind_at(names, ETC_HOSTS) ? NULL : explain(ETC_HOSTS);
}
