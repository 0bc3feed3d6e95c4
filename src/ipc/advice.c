#include "ipc/advice.h"

#include <errno.h>
#include <string.h>

const char *advice_on_connecting(int err)
{
	switch (-err) {
	case ENOENT:
		return "its daemon has ended, or a sandbox hides that directory";
	case ECONNREFUSED:
	case ECONNRESET:
		return "its daemon has ended";
	case EACCES:
		return "it belongs to another user, or a directory on the way to it is closed to this one";
	case EMFILE:
		return "this process is out of descriptors; raise `ulimit -n`";
	default:
		return strerror(-err);
	}
}

const char *advice_on_mem_fd(int err)
{
	switch (-err) {
	case ENOENT:
		return "weft moves data through it; mount /proc";
	case EMFILE:
		return "raise `ulimit -n`";
	case EACCES:
		return "weft moves data through it, and a process that is not dumpable may not open "
		       "it; open the device before changing user or calling prctl(PR_SET_DUMPABLE), "
		       "and make the executable readable";
	default:
		return "weft moves data through it, and this kernel or sandbox forbids that; run "
		       "weft on an ordinary Linux kernel, in a container or a virtual machine";
	}
}

const char *advice_on_pidfd(int err)
{
	return err == -EMFILE
		       ? "raise `ulimit -Hn`"
		       : "weft needs Linux 5.3 or later, and a sandbox that allows pidfd_open";
}

const char *advice_on_shared_memory(int err)
{
	switch (-err) {
	case EMFILE:
		return "raise `ulimit -n`";
	case EFBIG:
		return "run `ulimit -f unlimited` before the fabric starts";
	case ENOMEM:
		return "free some memory, or raise `ulimit -v`";
	default:
		return "weft keeps its queues in shared memory, and needs a sandbox that allows "
		       "memfd_create, ftruncate and eventfd";
	}
}
