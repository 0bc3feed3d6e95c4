/* libc's calls on paths, which may be in RDMA's parts of /sys and /dev. */
#include <linux/magic.h>
#include <stdarg.h>
#include <string.h>

#include "preload/hooks/device_calls.h"
#include "preload/hooks/tree.h"
#include "preload/libc.h"

/* The name of the emulated device that this open is for, or NULL. Nothing serves uverbsN. */
static const char *device_to_open(const char *path, int flags)
{
	const char *name = tree_device_name(path);

	return name && !(flags & (O_PATH | O_DIRECTORY)) && strncmp(name, "uverbs", 6) ? name
										       : NULL;
}

static bool needs_mode(int flags)
{
	return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
}

EXPORT int open(const char *path, int flags, ...)
{
	const char *device = device_to_open(path, flags);
	va_list arguments;

	va_start(arguments, flags);
	mode_t mode = needs_mode(flags) ? va_arg(arguments, mode_t) : 0;
	va_end(arguments);
	return device ? device_open(device, flags) : NEXT(open)(IN_TREE(path), flags, mode);
}
EXPORT_ALIAS(open, open64);

EXPORT int openat(int directory, const char *path, int flags, ...)
{
	const char *device = device_to_open(path, flags);
	va_list arguments;

	va_start(arguments, flags);
	mode_t mode = needs_mode(flags) ? va_arg(arguments, mode_t) : 0;
	va_end(arguments);
	return device ? device_open(device, flags)
		      : NEXT(openat)(directory, IN_TREE_AT(directory, path), flags, mode);
}
EXPORT_ALIAS(openat, openat64);

EXPORT int __open_2(const char *path, int flags)
{
	const char *device = device_to_open(path, flags);

	return device ? device_open(device, flags) : NEXT(__open_2)(IN_TREE(path), flags);
}
EXPORT_ALIAS(__open_2, __open64_2);

EXPORT int __openat_2(int directory, const char *path, int flags)
{
	const char *device = device_to_open(path, flags);

	return device ? device_open(device, flags)
		      : NEXT(__openat_2)(directory, IN_TREE_AT(directory, path), flags);
}
EXPORT_ALIAS(__openat_2, __openat64_2);

EXPORT FILE *fopen(const char *path, const char *mode)
{
	return NEXT(fopen)(IN_TREE(path), mode);
}
EXPORT_ALIAS(fopen, fopen64);

EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream)
{
	return NEXT(freopen)(IN_TREE(path), mode, stream);
}
EXPORT_ALIAS(freopen, freopen64);

EXPORT int statfs(const char *path, struct statfs *status)
{
	const char *redirected = IN_TREE(path);
	int result = NEXT(statfs)(redirected, status);

	if (!result && redirected != path &&
	    !strncmp(redirected + tree_prefix_length(redirected), "/sys/", strlen("/sys/")))
		status->f_type = SYSFS_MAGIC;
	return result;
}
EXPORT_ALIAS(statfs, statfs64);

EXPORT int statvfs(const char *path, struct statvfs *status)
{
	return NEXT(statvfs)(IN_TREE(path), status);
}
EXPORT_ALIAS(statvfs, statvfs64);

/* The tree's device nodes are links, which must not show. */
static int following_devices(const char *path, int flags)
{
	return tree_device_name(path) ? flags & ~AT_SYMLINK_NOFOLLOW : flags;
}

EXPORT int stat(const char *path, struct stat *status)
{
	return NEXT(stat)(IN_TREE(path), status);
}
EXPORT_ALIAS(stat, stat64);

EXPORT int lstat(const char *path, struct stat *status)
{
	return tree_device_name(path) ? stat(path, status) : NEXT(lstat)(IN_TREE(path), status);
}
EXPORT_ALIAS(lstat, lstat64);

EXPORT int fstatat(int directory, const char *path, struct stat *status, int flags)
{
	return NEXT(fstatat)(directory, IN_TREE_AT(directory, path), status,
			     following_devices(path, flags));
}
EXPORT_ALIAS(fstatat, fstatat64);

EXPORT int statx(int directory, const char *path, int flags, unsigned int mask,
		 struct statx *status)
{
	return NEXT(statx)(directory, IN_TREE_AT(directory, path), following_devices(path, flags),
			   mask, status);
}

/* What binaries built for glibc before 2.33 call, as conda's are. */
EXPORT int __xstat(int version, const char *path, struct stat *status)
{
	return stat(path, status);
}
EXPORT_ALIAS(__xstat, __xstat64);

EXPORT int __lxstat(int version, const char *path, struct stat *status)
{
	return lstat(path, status);
}
EXPORT_ALIAS(__lxstat, __lxstat64);

EXPORT int __fxstatat(int version, int directory, const char *path, struct stat *status, int flags)
{
	return fstatat(directory, path, status, flags);
}
EXPORT_ALIAS(__fxstatat, __fxstatat64);

EXPORT int access(const char *path, int mode)
{
	return NEXT(access)(IN_TREE(path), mode);
}

EXPORT int eaccess(const char *path, int mode)
{
	return NEXT(eaccess)(IN_TREE(path), mode);
}
EXPORT_ALIAS(eaccess, euidaccess);

EXPORT int faccessat(int directory, const char *path, int mode, int flags)
{
	return NEXT(faccessat)(directory, IN_TREE_AT(directory, path), mode, flags);
}

EXPORT int chdir(const char *path)
{
	int result = NEXT(chdir)(IN_TREE(path));

	if (!result)
		tree_note_directory(path);
	return result;
}

EXPORT ssize_t readlink(const char *path, char *target, size_t size)
{
	return NEXT(readlink)(IN_TREE(path), target, size);
}

EXPORT ssize_t readlinkat(int directory, const char *path, char *target, size_t size)
{
	return NEXT(readlinkat)(directory, IN_TREE_AT(directory, path), target, size);
}

EXPORT ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room)
{
	return NEXT(__readlink_chk)(IN_TREE(path), target, size, room);
}

EXPORT ssize_t __readlinkat_chk(int directory, const char *path, char *target, size_t size,
				size_t room)
{
	return NEXT(__readlinkat_chk)(directory, IN_TREE_AT(directory, path), target, size, room);
}

EXPORT char *realpath(const char *path, char *resolved)
{
	return tree_hide(NEXT(realpath)(IN_TREE(path), resolved));
}

EXPORT char *__realpath_chk(const char *path, char *resolved, size_t room)
{
	return tree_hide(NEXT(__realpath_chk)(IN_TREE(path), resolved, room));
}

EXPORT char *canonicalize_file_name(const char *path)
{
	return realpath(path, NULL);
}

EXPORT ssize_t getxattr(const char *path, const char *name, void *value, size_t size)
{
	return NEXT(getxattr)(IN_TREE(path), name, value, size);
}

EXPORT ssize_t lgetxattr(const char *path, const char *name, void *value, size_t size)
{
	return NEXT(lgetxattr)(IN_TREE(path), name, value, size);
}

EXPORT ssize_t listxattr(const char *path, char *list, size_t size)
{
	return NEXT(listxattr)(IN_TREE(path), list, size);
}

EXPORT ssize_t llistxattr(const char *path, char *list, size_t size)
{
	return NEXT(llistxattr)(IN_TREE(path), list, size);
}
