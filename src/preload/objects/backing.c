/* Files are reached by syscall(), which no hook sees and which is no cancellation point. */
#include "preload/objects/backing.h"

#include <string.h>
#include <sys/param.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "ipc/maps.h"
#include "preload/hooks/notices.h"
#include "preload/libc.h"

static int open_if_same(int directory, const char *path, const struct mapped_file *file, bool write)
{
	int fd = syscall(SYS_openat, directory, path,
			 (write ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct stat status;

	if (fd < 0 || (!NEXT(fstat)(fd, &status) && status.st_dev == file->device &&
		       status.st_ino == file->inode && file_is_memory(fd)))
		return fd;
	syscall(SYS_close, fd);
	return -1;
}

/* Only a descriptor whose link has the file's name is opened, since opening a device has effects.
 */
static int open_by_descriptor(pid_t pid, const struct mapped_file *file, bool write)
{
	const struct dirent *entry;
	char path[PATH_MAX];
	DIR *descriptors;
	int fd = -1;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	descriptors = NEXT(opendir)(path);
	if (!descriptors)
		return -1;
	while (fd < 0 && (entry = readdir(descriptors))) {
		long length = syscall(SYS_readlinkat, dirfd(descriptors), entry->d_name, path,
				      sizeof(path));

		if (length == (long)strlen(file->name) && !memcmp(path, file->name, length))
			fd = open_if_same(dirfd(descriptors), entry->d_name, file, write);
	}
	closedir(descriptors);
	return fd;
}

static int open_file(pid_t pid, const struct mapped_file *file, bool write)
{
	char path[PATH_MAX + 32];
	struct stat status;

	snprintf(path, sizeof(path), "/proc/%d/root%s", pid, file->name);
	if (NEXT(stat)(path, &status) || status.st_ino != file->inode)
		return open_by_descriptor(pid, file, write);
	return S_ISREG(status.st_mode) ? open_if_same(AT_FDCWD, path, file, write) : -1;
}

/* It is made with no rights and unlocked first, so that mlockall() does not fill it. */
static bool map_file(struct backing *backing, int fd, uint64_t offset, uint64_t length, bool write)
{
	struct stat status;
	uint64_t skipped;

	if (NEXT(fstat)(fd, &status))
		return false;
	/* The block of a file on hugetlbfs is its page. */
	skipped = offset % status.st_blksize;
	backing->size = roundup(skipped + length, status.st_blksize);
	backing->mapping = mmap(NULL, backing->size, PROT_NONE, MAP_SHARED | MAP_NORESERVE, fd,
				(off_t)(offset - skipped));
	if (backing->mapping == MAP_FAILED)
		return false;
	backing->first = (uint8_t *)backing->mapping + skipped;
	syscall(SYS_munlock, backing->mapping, backing->size);
	if (!mprotect(backing->mapping, backing->size, PROT_READ | (write ? PROT_WRITE : 0)))
		return true;
	backing_unmap(backing);
	return false;
}

static bool shares_ipc_namespace(pid_t pid)
{
	struct stat ours, theirs;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/ns/ipc", pid);
	return !NEXT(stat)(path, &theirs) && !NEXT(stat)("/proc/thread-self/ns/ipc", &ours) &&
	       ours.st_ino == theirs.st_ino;
}

/* A segment's inode number is its id. Returns its size, or 0. */
static size_t attach_segment(struct backing *backing, pid_t pid, const struct mapped_file *file,
			     bool write)
{
	struct shmid_ds status;

	if (!shares_ipc_namespace(pid) || shmctl((int)file->inode, IPC_STAT, &status))
		return 0;
	backing->size = 0;
	backing->mapping = shmat((int)file->inode, NULL, write ? 0 : SHM_RDONLY);
	backing->first = (uint8_t *)backing->mapping + file->offset;
	return backing->mapping == MAP_FAILED ? 0 : status.shm_segsz;
}

static bool is_segment(const struct mapped_file *file)
{
	int end = 0;

	sscanf(file->name, "/SYSV%*8[0-9a-f] (deleted)%n", &end);
	return end && !file->name[end];
}

bool backing_map(struct backing *backing, pid_t pid, uint64_t address, uint64_t length, bool write)
{
	struct mapped_file file;
	char path[32];
	size_t size;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/maps", pid);
	if (!maps_find_file(path, address, address + length, &file) || !file.shared)
		return false;
	if (is_segment(&file)) {
		size = attach_segment(backing, pid, &file, write);
	} else {
		fd = open_file(pid, &file, write);
		if (fd < 0)
			return false;
		size = map_file(backing, fd, file.offset, length, write) ? backing->size : 0;
		syscall(SYS_close, fd);
	}
	if (!size)
		return false;
	NEXT(madvise)(backing->mapping, size, MADV_DONTFORK);
	NEXT(madvise)(backing->mapping, size, MADV_DONTDUMP);
	return true;
}

void backing_unmap(const struct backing *backing)
{
	if (backing->size)
		munmap(backing->mapping, backing->size);
	else
		shmdt(backing->mapping);
}
