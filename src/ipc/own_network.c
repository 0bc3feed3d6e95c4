#include "ipc/own_network.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>

const char *const sysfs_roots[] = {
	"/sys/class/infiniband",
	"/sys/class/infiniband_mad",
	"/sys/class/infiniband_verbs",
	"/sys/class/misc/rdma_cm",
	"/sys/class/net",
	"/sys/class/pci_bus",
	NULL,
};

/* False too if this kernel has no such setting. */
static bool setting_is(const char *path, char digit)
{
	FILE *file = fopen(path, "re");
	bool same = file && fgetc(file) == digit;

	if (file)
		fclose(file);
	return same;
}

/* Each of these guards gives the same errors, so the settings tell which it was. */
static const char *advice_on_permission(void)
{
	if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", '0'))
		return "this machine keeps user namespaces for root; allow them with `sudo sysctl "
		       "kernel.unprivileged_userns_clone=1`";
	if (setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", '1'))
		return "AppArmor restricts user namespaces here; install weft's .deb, which has a "
		       "profile for it, or run `sudo sysctl "
		       "kernel.apparmor_restrict_unprivileged_userns=0`";
	return "a container or sandbox forbids it; give `docker run` the options `--security-opt "
	       "seccomp=unconfined --security-opt apparmor=unconfined --security-opt "
	       "systempaths=unconfined`, or use --net shared";
}

const char *advice_on_namespaces(int err)
{
	switch (-err) {
	case EPERM:
	case EACCES:
	case ENOSYS:
		return advice_on_permission();
	case ENOSPC:
		return "a limit on namespaces has been reached; raise it with `sudo sysctl "
		       "user.max_user_namespaces=16384`, and likewise max_net_namespaces, "
		       "max_mnt_namespaces and max_uts_namespaces";
	case EMFILE:
		return "each host takes two descriptors; raise `ulimit -Hn`, or have fewer --hosts";
	case EINVAL:
		return "use a kernel with CONFIG_USER_NS, CONFIG_NET_NS and CONFIG_UTS_NS, or --net "
		       "shared";
	default:
		return "use --net shared, which needs no namespace";
	}
}
