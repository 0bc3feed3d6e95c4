#include "memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "rig.h"

static void *map_file(int fd, size_t size)
{
	off_t skipped = 3L * getpagesize();

	assert_int_equal(ftruncate(fd, skipped + (off_t)size), 0);
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, skipped);
}

struct memory memory_new(enum memory_kind kind, size_t size)
{
	struct memory memory = { .size = size, .fd = -1 };
	int id;

	if (kind == MEMORY_MEMFD) {
		memory.fd = memfd_create("test", MFD_CLOEXEC);
		memory.bytes = map_file(memory.fd, size);
	} else if (kind == MEMORY_NAMED) {
		snprintf(memory.name, sizeof(memory.name), "/weft test %d", getpid());
		id = shm_open(memory.name, O_RDWR | O_CREAT | O_TRUNC, 0600);
		memory.bytes = map_file(id, size);
		close(id);
	} else if (kind == MEMORY_SYSTEM_V) {
		id = shmget(IPC_PRIVATE, size, 0600);
		memory.bytes = shmat(id, NULL, 0);
		shmctl(id, IPC_RMID, NULL);
	} else {
		memory.bytes = mmap(
			NULL, size, PROT_READ | PROT_WRITE,
			(kind == MEMORY_PRIVATE ? MAP_PRIVATE : MAP_SHARED) | MAP_ANONYMOUS, -1, 0);
	}
	assert_true(memory.bytes != MAP_FAILED);
	return memory;
}

void memory_free(struct memory *memory)
{
	munmap(memory->bytes, memory->size);
	if (memory->fd >= 0)
		close(memory->fd);
	if (memory->name[0])
		shm_unlink(memory->name);
}

struct line {
	uintptr_t start, end;
	char file[PATH_MAX]; /* its device, inode and name */
};

static bool read_line(FILE *maps, struct line *line)
{
	return fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %*s %*s %4095[^\n]", &line->start,
		      &line->end, line->file) == 3;
}

int other_mappings_of(const void *address)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	struct line ours, line;
	int count = -1;

	assert_non_null(maps);
	do
		assert_true(read_line(maps, &ours));
	while (ours.end <= (uintptr_t)address);
	rewind(maps);
	while (read_line(maps, &line))
		count += !strcmp(line.file, ours.file);
	fclose(maps);
	return count;
}
