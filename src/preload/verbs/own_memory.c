#include "preload/verbs/own_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/maps.h"
#include "preload/populate.h"

enum {
	INSTEAD_OF_LIST = 4 << 20
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the rest */
static const struct process *prepared;
static struct private_fd maps;
static struct private_fd pagemap; /* only where looking up a mapping means reading the whole list */

static void close_parents_files(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	private_fd_close(&maps);
	private_fd_close(&pagemap);
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
	pthread_atfork(NULL, NULL, close_parents_files);
}

static void replace(struct private_fd *file, int fd)
{
	private_fd_close(file);
	if (fd >= 0)
		private_fd_adopt(file, fd);
}

static int number_of(const struct private_fd *file)
{
	return private_fd_valid(file) ? file->fd : -1;
}

/* It gets an open file of its own, since two readers of one would disturb each other. */
static void give_maps(struct process *process)
{
	int fd = maps_open("self");
	struct call call;

	if (fd < 0)
		return;
	call_init(&call, VERBS_GIVE_MAPS, NO_OBJECT, 0);
	call.give = &fd;
	call_daemon(process, &call);
	syscall(SYS_close, fd);
}

void own_memory_prepare(struct process *process)
{
	pthread_mutex_lock(&lock);
	if (prepared != process) {
		prepared = process;
		give_maps(process);
		replace(&maps, maps_open("self"));
		if (!maps_has_lookup(number_of(&maps)))
			replace(&pagemap, syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/pagemap",
						  O_RDONLY | O_CLOEXEC));
	}
	pthread_mutex_unlock(&lock);
}

static enum range_kind examine_mappings(uint64_t address, uint64_t end, bool write)
{
	/* A file of the program's that has taken the number knows no lookup, and shows no mapping.
	 */
	struct reach reach =
		maps_reach(pagemap.inode ? number_of(&maps) : maps.fd, address, end, write);

	if (reach.end < end && !maps_is_readable(number_of(&maps))) {
		replace(&maps, maps_open("self"));
		reach = maps_reach(number_of(&maps), address, end, write);
	}
	if (reach.end < end)
		return RANGE_DENIED;
	return reach.shared ? RANGE_SHARED : RANGE_PRIVATE;
}

enum range_kind own_memory_examine(uint64_t address, uint64_t length, bool write, bool eagerly)
{
	uint64_t end = address + length;
	enum range_kind kind;
	bool present;

	if (!length)
		return RANGE_PRIVATE;
	/* That costs less than the list of mappings can, where no mapping can be looked up. */
	present = (eagerly || (pagemap.inode && length <= INSTEAD_OF_LIST)) &&
		  populate((void *)address, length, write);
	pthread_mutex_lock(&lock);
	if (present && private_fd_valid(&pagemap))
		kind = pages_are_private(pagemap.fd, address, end) ? RANGE_PRIVATE : RANGE_SHARED;
	else
		kind = examine_mappings(address, end, write);
	pthread_mutex_unlock(&lock);
	return kind;
}
