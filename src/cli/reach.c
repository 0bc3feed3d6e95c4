#include "cli/reach.h"

#include <elf.h>
#include <fcntl.h>
#include <glib.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

/* The loader ignores LD_PRELOAD in a program that gains privileges as it starts. */
static const char *privilege_of(const char *path)
{
	struct statvfs filesystem;
	struct stat status;

	if (stat(path, &status) || statvfs(path, &filesystem) || filesystem.f_flag & ST_NOSUID)
		return NULL;
	if (status.st_mode & S_ISUID && status.st_uid != getuid())
		return "is setuid";
	if (status.st_mode & S_ISGID && status.st_gid != getgid())
		return "is setgid";
	if (getuid() && getxattr(path, "security.capability", NULL, 0) > 0)
		return "has file capabilities";
	return NULL;
}

/* The loader itself names no interpreter either, but it is a library with a SONAME. */
static bool has_soname(int fd, const Elf64_Phdr *dynamic)
{
	Elf64_Dyn entry;

	for (uint64_t at = 0; at < dynamic->p_filesz; at += sizeof(entry)) {
		if (pread(fd, &entry, sizeof(entry), dynamic->p_offset + at) != sizeof(entry))
			break;
		if (entry.d_tag == DT_SONAME)
			return true;
	}
	return false;
}

static bool is_dynamic(int fd, const Elf64_Ehdr *header)
{
	Elf64_Phdr segment;

	for (unsigned int i = 0; i < header->e_phnum; i++) {
		if (pread(fd, &segment, sizeof(segment), header->e_phoff + i * sizeof(segment)) !=
		    sizeof(segment))
			break;
		if (segment.p_type == PT_INTERP ||
		    (segment.p_type == PT_DYNAMIC && has_soname(fd, &segment)))
			return true;
	}
	return false;
}

static const char *format_obstacle(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	const char *obstacle = NULL;
	Elf64_Ehdr header;

	if (fd < 0)
		return NULL;
	if (pread(fd, &header, sizeof(header), 0) == sizeof(header) &&
	    !memcmp(header.e_ident, ELFMAG, SELFMAG)) {
		if (header.e_ident[EI_CLASS] != ELFCLASS64)
			obstacle =
				"is a 32-bit program, so it will see no device; build it for 64 bits";
		else if (!is_dynamic(fd, &header))
			obstacle = "is statically linked, so it will see no device; link it "
				   "dynamically, against libibverbs.so";
	}
	close(fd);
	return obstacle;
}

char *reach_obstacle(const char *path)
{
	const char *privilege = privilege_of(path);

	if (privilege)
		return g_strdup_printf("%s %s, so it will see no device; run a plain copy of it, "
				       "which under weft needs no privilege",
				       path, privilege);

	const char *obstacle = format_obstacle(path);

	return obstacle ? g_strdup_printf("%s %s", path, obstacle) : NULL;
}
