#include "preload/verbs/buffers.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "preload/libc.h"
#include "preload/objects/alias.h"

/* Each is a mapping of its own, and a peer has no more aliases. Further ones are private. */
static struct buffer {
	uint8_t *address;
	size_t size;
	void *copy; /* during a fork */
} buffers[ALIASES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these too */
static unsigned int count;
static struct private_fd file;
static uint64_t file_size; /* it only grows, and a freed buffer is a hole */

static void *map_private(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* Linux too copies pinned pages at a fork, not when they are next written. */
static void copy_for_child(void)
{
	pthread_mutex_lock(&lock);
	for (struct buffer *buffer = buffers; buffer < buffers + count; buffer++) {
		buffer->copy = map_private(buffer->size);
		if (buffer->copy != MAP_FAILED)
			memcpy(buffer->copy, buffer->address, buffer->size);
	}
}

static void drop_copies(void)
{
	for (struct buffer *buffer = buffers; buffer < buffers + count; buffer++)
		if (buffer->copy != MAP_FAILED)
			munmap(buffer->copy, buffer->size);
	pthread_mutex_unlock(&lock);
}

static void take_copies(void)
{
	for (struct buffer *buffer = buffers; buffer < buffers + count; buffer++)
		if (buffer->copy == MAP_FAILED)
			mprotect(buffer->address, buffer->size, PROT_NONE);
		else
			mremap(buffer->copy, buffer->size, buffer->size,
			       MREMAP_MAYMOVE | MREMAP_FIXED, buffer->address);
	count = 0;
	private_fd_close(&file);
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
	pthread_atfork(copy_for_child, drop_copies, take_copies);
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

	if (private == MAP_FAILED) {
		errno = ENOMEM;
		return NULL;
	}
	pthread_mutex_lock(&lock);
	if (count < ALIASES)
		shared = map_shared(whole_pages(size));
	if (shared != MAP_FAILED)
		buffers[count++] = (struct buffer){ shared, whole_pages(size) };
	pthread_mutex_unlock(&lock);
	if (shared == MAP_FAILED)
		return private;
	munmap(private, whole_pages(size));
	return shared;
}

/* With the lock held. */
static struct buffer *find(uint64_t address, uint64_t length)
{
	for (struct buffer *buffer = buffers; buffer < buffers + count; buffer++)
		if (length <= buffer->size &&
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
		syscall(SYS_munlock, address, buffer->size);
		madvise(address, buffer->size, MADV_REMOVE);
		*buffer = buffers[--count];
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
