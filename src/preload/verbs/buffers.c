#include "preload/verbs/buffers.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "preload/libc.h"
#include "preload/objects/alias.h"

/*
 * Each is a mapping of its own, and a peer has no more aliases. Further ones are private. A fork
 * may come at any moment, so an entry is whole before its address is set.
 */
static struct buffer {
	uint8_t *_Atomic address; /* NULL if the entry is free */
	size_t size;
	uint64_t serial;
} buffers[ALIASES];

/* It guards these too. It is not held across a fork, whose other handlers may wait for its user. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint used; /* no later entry has been */
static uint64_t last_serial;
static struct private_fd file;
static uint64_t file_size; /* it only grows, and a freed buffer is a hole */

/* What the buffers held as this thread began a fork, by their entries. */
static _Thread_local struct snapshot {
	unsigned int count;
	struct buffer copies[ALIASES];
} * snapshot;

static void *map_private(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* NULL if there is no room. */
static void *copy_of(const struct buffer *buffer)
{
	void *copy = map_private(buffer->size);

	return copy == MAP_FAILED ? NULL : memcpy(copy, buffer->address, buffer->size);
}

/* Linux too copies pinned pages at a fork, not when they are next written. */
static void take_snapshot(void)
{
	struct snapshot *taken = used ? map_private(sizeof(*taken)) : MAP_FAILED;

	if (taken == MAP_FAILED)
		return;
	pthread_mutex_lock(&lock);
	taken->count = used;
	for (unsigned int i = 0; i < taken->count; i++)
		if (buffers[i].address)
			taken->copies[i] = (struct buffer){ copy_of(&buffers[i]), buffers[i].size,
							    buffers[i].serial };
	pthread_mutex_unlock(&lock);
	snapshot = taken;
}

static void drop_snapshot(void)
{
	if (!snapshot)
		return;
	for (unsigned int i = 0; i < snapshot->count; i++)
		if (snapshot->copies[i].address)
			munmap(snapshot->copies[i].address, snapshot->copies[i].size);
	munmap(snapshot, sizeof(*snapshot));
	snapshot = NULL;
}

/* In the child. Another thread may have made a buffer since the snapshot. */
static void make_private(void)
{
	for (unsigned int i = 0; i < used; i++) {
		struct buffer *buffer = &buffers[i];
		void *copy;

		if (!buffer->address)
			continue;
		copy = snapshot && snapshot->copies[i].serial == buffer->serial
			       ? atomic_exchange(&snapshot->copies[i].address, NULL)
			       : copy_of(buffer);
		if (copy)
			mremap(copy, buffer->size, buffer->size, MREMAP_MAYMOVE | MREMAP_FIXED,
			       (void *)buffer->address);
		else
			mprotect(buffer->address, buffer->size, PROT_NONE);
		buffer->address = NULL;
	}
	drop_snapshot();
	used = 0;
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	private_fd_close(&file);
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
	pthread_atfork(take_snapshot, drop_snapshot, make_private);
}

static void *map_shared(size_t size)
{
	struct rlimit limit;
	int fd;

	if (!private_fd_valid(&file)) {
		fd = memfd_create("weft-buffers", MFD_CLOEXEC);
		if (fd < 0)
			return MAP_FAILED;
		private_fd_adopt(&file, fd);
		file_size = 0;
	}
	/* Growing past the limit raises SIGXFSZ. */
	if (getrlimit(RLIMIT_FSIZE, &limit) || file_size + size > limit.rlim_cur ||
	    syscall(SYS_ftruncate, file.fd, file_size + size))
		return MAP_FAILED;
	file_size += size;
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd,
		    (off_t)(file_size - size));
}

static size_t whole_pages(size_t size)
{
	return roundup(MAX(size, 1), (size_t)getpagesize());
}

/* A private mapping comes first, since the kernel refuses one that it could never fill. */
void *buffer_new(size_t size)
{
	void *private = map_private(whole_pages(size));
	void *shared = MAP_FAILED;
	unsigned int free = 0;

	if (private == MAP_FAILED) {
		errno = ENOMEM;
		return NULL;
	}
	pthread_mutex_lock(&lock);
	while (free < ALIASES && buffers[free].address)
		free++;
	if (free < ALIASES)
		shared = map_shared(whole_pages(size));
	if (shared != MAP_FAILED) {
		used = MAX(used, free + 1);
		buffers[free].size = whole_pages(size);
		buffers[free].serial = ++last_serial;
		buffers[free].address = shared;
	}
	pthread_mutex_unlock(&lock);
	if (shared == MAP_FAILED)
		return private;
	munmap(private, whole_pages(size));
	return shared;
}

/* With the lock held. */
static struct buffer *find(uint64_t address, uint64_t length)
{
	for (struct buffer *buffer = buffers; buffer < buffers + used; buffer++)
		if (buffer->address && length <= buffer->size &&
		    address - (uintptr_t)buffer->address <= buffer->size - length)
			return buffer;
	return NULL;
}

void buffer_free(void *address, size_t size)
{
	struct buffer *buffer;

	pthread_mutex_lock(&lock);
	buffer = find((uintptr_t)address, 1);
	if (buffer) {
		buffer->address = NULL;
		syscall(SYS_munlock, address, buffer->size);
		madvise(address, buffer->size, MADV_REMOVE);
	}
	pthread_mutex_unlock(&lock);
	munmap(address, whole_pages(size));
}

bool buffers_contain(uint64_t address, uint64_t length)
{
	bool found;

	pthread_mutex_lock(&lock);
	found = find(address, length);
	pthread_mutex_unlock(&lock);
	return found;
}
