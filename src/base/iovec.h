/* Lists of places in another process, for process_vm_readv() and process_vm_writev(). */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

/*
 * Adds a place to the `*count` in `parts`, which has room for one more. The kernel looks up the
 * pages of each part anew, so bytes that adjoin are made one part.
 */
static inline void iovec_append(struct iovec *parts, unsigned int *count, uint64_t address,
				size_t length)
{
	struct iovec *last = *count ? &parts[*count - 1] : NULL;

	if (last && (uintptr_t)last->iov_base + last->iov_len == address)
		last->iov_len += length;
	else
		parts[(*count)++] = (struct iovec){ (void *)address, length };
}
