/*
 * The daemon keeps a network namespace for each host. The mount and UTS namespaces are made here,
 * for each run, so that a program keeps its caller's root, mounts and working directory.
 */
#include "cli/namespaces.h"

#include <cap-ng.h>
#include <errno.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/control.h"
#include "cli/mounts.h"
#include "cli/places.h"
#include "ipc/own_network.h"

static bool is_ours(int namespace, const char *own_path)
{
	struct stat theirs;
	struct stat ours;

	return !fstat(namespace, &theirs) && !stat(own_path, &ours) &&
	       theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;
}

/* Entering the user namespace gives every capability in it. False with errno set. */
static bool enter_network(int network)
{
	int user = ioctl(network, NS_GET_USERNS);
	bool done = user >= 0 &&
		    (is_ours(user, "/proc/self/ns/user") || !setns(user, CLONE_NEWUSER)) &&
		    !setns(network, CLONE_NEWNET);
	int cause = errno;

	close(user);
	errno = cause;
	return done;
}

/*
 * A `weft run` under this one needs CAP_SYS_ADMIN to reach another host, and only an ambient
 * capability outlasts exec. It holds inside the fabric's namespaces alone.
 */
static bool bequeath_capability(void)
{
	return !capng_get_caps_process() &&
	       !capng_update(CAPNG_ADD, CAPNG_INHERITABLE, CAP_SYS_ADMIN) &&
	       !capng_apply(CAPNG_SELECT_CAPS) &&
	       !prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SYS_ADMIN, 0, 0);
}

static char *become_host(int network, const char *host)
{
	const struct place *place = place_selected();

	if (!enter_network(network))
		return g_strdup_printf(
			"cannot enter the network of %s (%s): that works from where fabric %s was "
			"started, and from its hosts while a process keeps CAP_SYS_ADMIN, but not "
			"from another container or from another fabric with --net own",
			host, g_strerror(errno), place->name);
	if (unshare(CLONE_NEWNS | CLONE_NEWUTS) || sethostname(host, strlen(host)) ||
	    !bequeath_capability()) {
		int cause = errno;

		return g_strdup_printf("cannot make the namespaces of %s (%s): %s", host,
				       g_strerror(cause), advice_on_namespaces(-cause));
	}
	return mounts_become_host(place->directory, host);
}

char *namespaces_enter(const char *host)
{
	int socket = control_connect();
	int network = -1;
	json_auto_t *answer =
		control_send(socket, json_pack("{ss ss}", "request", "enter", "host", host))
			? control_receive_with_fd(socket, &network)
			: NULL;

	close(socket);
	control_check(answer);

	char *obstacle = is_ours(network, "/proc/self/ns/net") ? NULL : become_host(network, host);

	close(network);
	return obstacle;
}
