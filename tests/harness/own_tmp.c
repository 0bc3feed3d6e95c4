/*
 * Preloaded into stock programs that open a fixed name in /tmp, which another user may have left
 * there. It makes them open that name in the working directory, which is the test's own.
 */
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>

#define TMP "/tmp/"

__attribute__((visibility("default"))) int open(const char *path, int flags, ...)
{
	mode_t mode = 0;

	if (flags & O_CREAT) {
		va_list arguments;

		va_start(arguments, flags);
		mode = va_arg(arguments, mode_t);
		va_end(arguments);
	}
	if (strncmp(path, TMP, strlen(TMP)) == 0 && !strchr(path + strlen(TMP), '/'))
		path += strlen(TMP);
	return openat(AT_FDCWD, path, flags, mode);
}
