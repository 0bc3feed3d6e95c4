/* Files are reached by syscall(), which no hook sees and which is no cancellation point. */
#include "ipc/maps.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Linux's struct procmap_query and its ioctl, which are newer than the headers we build with. */
struct lookup {
	uint64_t size;
	uint64_t options;
	uint64_t address;
	uint64_t start;
	uint64_t end;
	uint64_t flags;
	uint64_t unused[7];
};

#define MAPS_LOOKUP _IOWR('f', 17, struct lookup)

enum {
	MAPPING_READABLE = 1 << 0,
	MAPPING_WRITABLE = 1 << 1,
	MAPPING_SHARED = 1 << 3,
};

#define PAGE_PRESENT (1ULL << 63)
#define PAGE_FILE_OR_SHARED (1ULL << 61)

bool maps_is_readable(int maps)
{
	char byte;

	return syscall(SYS_pread64, maps, &byte, 1, 0) == 1;
}

static int open_for_thread(DIR *threads, const char *thread)
{
	char path[NAME_MAX + sizeof("/maps")];
	int maps;

	snprintf(path, sizeof(path), "%s/maps", thread);
	maps = syscall(SYS_openat, dirfd(threads), path, O_RDONLY | O_CLOEXEC);
	if (maps < 0 || maps_is_readable(maps))
		return maps;
	syscall(SYS_close, maps);
	return -1;
}

int maps_open(const char *process)
{
	const struct dirent *thread;
	char path[64];
	DIR *threads;
	int maps = -1;

	snprintf(path, sizeof(path), "/proc/%s/task", process);
	threads = opendir(path);
	if (!threads)
		return -1;
	while (maps < 0 && (thread = readdir(threads)))
		if (thread->d_name[0] != '.')
			maps = open_for_thread(threads, thread->d_name);
	closedir(threads);
	return maps;
}

/* Returns 0, ENOENT if nothing is mapped there, or another errno if the kernel cannot say. */
static int look_up(int maps, uint64_t address, struct lookup *mapping)
{
	*mapping = (struct lookup){ .size = sizeof(*mapping), .address = address };
	return syscall(SYS_ioctl, maps, MAPS_LOOKUP, mapping) ? errno : 0;
}

bool maps_has_lookup(int maps)
{
	struct lookup mapping;

	return !look_up(maps, (uintptr_t)&mapping, &mapping);
}

/* Takes in the mapping that holds `reach->end`, if it allows the access. */
static bool extend(struct reach *reach, uint64_t end, uint64_t flags, bool write)
{
	if (!(flags & (write ? MAPPING_WRITABLE : MAPPING_READABLE)))
		return false;
	reach->end = end;
	reach->shared |= flags & MAPPING_SHARED;
	return true;
}

struct cursor {
	int fd;
	off_t offset;
};

static ssize_t read_on(void *cookie, char *buffer, size_t size)
{
	struct cursor *cursor = cookie;
	ssize_t count = syscall(SYS_pread64, cursor->fd, buffer, size, cursor->offset);

	if (count > 0)
		cursor->offset += count;
	return count;
}

static struct reach reach_by_list(int maps, struct reach reach, uint64_t goal, bool write)
{
	struct cursor cursor = { maps };
	FILE *file = fopencookie(&cursor, "r", (cookie_io_functions_t){ .read = read_on });
	uint64_t start, end;
	char rights[5];

	if (!file)
		return reach;
	while (reach.end < goal &&
	       fscanf(file, "%" SCNx64 "-%" SCNx64 " %4s%*[^\n]", &start, &end, rights) == 3) {
		uint64_t flags = (rights[0] == 'r' ? MAPPING_READABLE : 0) |
				 (rights[1] == 'w' ? MAPPING_WRITABLE : 0) |
				 (rights[3] == 's' ? MAPPING_SHARED : 0);

		if (end > reach.end && (start > reach.end || !extend(&reach, end, flags, write)))
			break;
	}
	fclose(file);
	return reach;
}

struct reach maps_reach(int maps, uint64_t address, uint64_t goal, bool write)
{
	struct reach reach = { address };

	while (reach.end < goal) {
		struct lookup mapping;
		int error = look_up(maps, reach.end, &mapping);

		if (error && error != ENOENT)
			return reach_by_list(maps, reach, goal, write);
		if (error || !extend(&reach, mapping.end, mapping.flags, write))
			break;
	}
	return reach;
}

bool pages_are_private(int pagemap, uint64_t address, uint64_t end)
{
	enum {
		BATCH = 128
	};
	uint64_t last = (end - 1) / getpagesize();
	uint64_t entries[BATCH];

	for (uint64_t page = address / getpagesize(); page <= last; page += BATCH) {
		uint64_t count = last - page < BATCH ? last - page + 1 : BATCH;
		long size = (long)(count * sizeof(*entries));

		if (syscall(SYS_pread64, pagemap, entries, size, page * sizeof(*entries)) != size)
			return false;
		for (uint64_t i = 0; i < count; i++)
			if ((entries[i] & (PAGE_PRESENT | PAGE_FILE_OR_SHARED)) != PAGE_PRESENT)
				return false;
	}
	return true;
}

/* The kernel's own mounts, which hold memfds and shared anonymous memory, are in no list. */
static bool is_on_disk(unsigned int major, unsigned int minor)
{
	FILE *mounts = major ? NULL : fopen("/proc/thread-self/mountinfo", "re");
	bool on_disk = major;
	char *line = NULL;
	size_t size = 0;

	while (mounts && getline(&line, &size, mounts) > 0) {
		unsigned int numbers[2];

		if (sscanf(line, "%*s %*s %u:%u", &numbers[0], &numbers[1]) == 2 && !numbers[0] &&
		    numbers[1] == minor)
			on_disk = !strstr(line, " - tmpfs ") && !strstr(line, " - devtmpfs ") &&
				  !strstr(line, " - hugetlbfs ") && !strstr(line, " - ramfs ");
	}
	free(line);
	if (mounts)
		fclose(mounts);
	return on_disk;
}

bool maps_shares_disk_file(uint64_t address, uint64_t end)
{
	FILE *maps = fopen("/proc/thread-self/maps", "re");
	unsigned int major, minor;
	uint64_t first, last;
	bool found = false;
	char rights[5];

	if (!maps)
		return false;
	while (!found &&
	       fscanf(maps, "%" SCNx64 "-%" SCNx64 " %4s %*s %x:%x%*[^\n]", &first, &last, rights,
		      &major, &minor) == 5 &&
	       first < end)
		found = last > address && rights[3] == 's' && is_on_disk(major, minor);
	fclose(maps);
	return found;
}

/* Reads a line up to the file's name. `file->offset` is that of `*start`. */
static bool read_mapping(FILE *maps, uint64_t *start, uint64_t *end, struct mapped_file *file)
{
	unsigned int major, minor;
	char rights[5];

	if (fscanf(maps, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64, start, end,
		   rights, &file->offset, &major, &minor, &file->inode) != 7)
		return false;
	file->device = makedev(major, minor);
	file->shared = rights[3] == 's';
	return true;
}

/* Advice and protections split a mapping, so a run may go on in the next lines. */
static bool runs_on(FILE *maps, const struct mapped_file *file, uint64_t address, uint64_t reached,
		    uint64_t end)
{
	struct mapped_file next;
	uint64_t start, next_end;

	for (; reached < end; reached = next_end)
		if (!read_mapping(maps, &start, &next_end, &next) || start != reached ||
		    next.device != file->device || next.inode != file->inode ||
		    next.shared != file->shared || next.offset != file->offset + start - address ||
		    fscanf(maps, "%*[^\n]") == EOF)
			return false;
	return true;
}

bool maps_find_file(const char *path, uint64_t address, uint64_t end, struct mapped_file *file)
{
	FILE *maps = fopen(path, "rce");
	uint64_t start, reached;
	bool found = false;

	if (!maps)
		return false;
	while (read_mapping(maps, &start, &reached, file) && start <= address) {
		if (address < reached) {
			file->offset += address - start;
			found = fscanf(maps, "%*[ ]%4095[^\n]", file->name) == 1 &&
				file->name[0] == '/' && runs_on(maps, file, address, reached, end);
			break;
		}
		if (fscanf(maps, "%*[^\n]") == EOF)
			break;
	}
	fclose(maps);
	return found;
}
