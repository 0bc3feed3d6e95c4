#include "cli/reach.h"

#include <fcntl.h>
#include <gelf.h>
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
static bool has_soname(Elf *elf, const GElf_Phdr *dynamic)
{
	Elf_Data *entries =
		elf_getdata_rawchunk(elf, (int64_t)dynamic->p_offset, dynamic->p_filesz, ELF_T_DYN);
	GElf_Dyn entry;

	for (int i = 0; gelf_getdyn(entries, i, &entry); i++)
		if (entry.d_tag == DT_SONAME)
			return true;
	return false;
}

static bool is_dynamic(Elf *elf)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
		if (segment.p_type == PT_INTERP ||
		    (segment.p_type == PT_DYNAMIC && has_soname(elf, &segment)))
			return true;
	return false;
}

/* Whether the program has that section, with the text somewhere in it. */
static bool section_has(Elf *elf, const char *name, const char *text)
{
	GElf_Shdr header;
	size_t names;

	if (elf_getshdrstrndx(elf, &names))
		return false;
	for (Elf_Scn *section = NULL; gelf_getshdr(section = elf_nextscn(elf, section), &header);) {
		if (g_strcmp0(elf_strptr(elf, names, header.sh_name), name))
			continue;

		Elf_Data *data = elf_rawdata(section, NULL);

		return data && data->d_buf && memmem(data->d_buf, data->d_size, text, strlen(text));
	}
	return false;
}

/*
 * By one of its messages, which stripping leaves. We put that together here, or we would find it
 * in weft itself.
 */
static bool contains_libibverbs(Elf *elf)
{
	g_autofree char *message =
		g_strconcat("libibverbs: ", "Fatal: couldn't allocate device", NULL);

	return section_has(elf, ".rodata", message);
}

static bool is_go(Elf *elf)
{
	return section_has(elf, ".go.buildinfo", "Go buildinf");
}

/* It may link the library, or name it to dlopen(). */
static bool names_an_rdma_library(Elf *elf)
{
	static const char *const libraries[] = { "libibverbs.so", "librdmacm.so", "libibumad.so",
						 "libfabric.so",  "libucp.so",	  "libmpi" };

	for (size_t i = 0; i < G_N_ELEMENTS(libraries); i++)
		if (section_has(elf, ".dynstr", libraries[i]) ||
		    section_has(elf, ".rodata", libraries[i]))
			return true;
	return false;
}

static const char *format_obstacle(Elf *elf)
{
	if (gelf_getclass(elf) != ELFCLASS64)
		return "is a 32-bit program, so it will see no device; build it for 64 bits";
	if (!is_dynamic(elf))
		return is_go(elf) ? "is a statically linked Go program, so it will see no device; "
				    "build it with cgo, against libibverbs.so"
				  : "is statically linked, so it will see no device; link it "
				    "dynamically, against libibverbs.so";
	if (section_has(elf, ".interp", "ld-musl"))
		return "is linked against musl, so it will see no device; build it with glibc";
	return NULL;
}

static const char *inner_obstacle(Elf *elf)
{
	if (contains_libibverbs(elf))
		return "has libibverbs.a linked in, so it will see no device; link it against "
		       "libibverbs.so";
	if (is_go(elf) && !names_an_rdma_library(elf))
		return "is a Go program that names no RDMA library, so it will see no device; call "
		       "libibverbs.so through cgo";
	return NULL;
}

static const char *caveat(Elf *elf)
{
	return is_go(elf) ? "is a Go program: what it calls through cgo sees the device, but Go's "
			    "own code sees /sys/class/infiniband only with --net own"
			  : NULL;
}

/* Puts the path before what `examine` says. NULL if that is nothing, or this is no ELF file. */
static char *describe(const char *path, const char *(*examine)(Elf *elf))
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	if (fd < 0)
		return NULL;
	elf_version(EV_CURRENT);

	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	const char *words = elf_kind(elf) == ELF_K_ELF ? examine(elf) : NULL;

	elf_end(elf);
	close(fd);
	return words ? g_strdup_printf("%s %s", path, words) : NULL;
}

char *reach_obstacle(const char *path)
{
	const char *privilege = privilege_of(path);

	if (privilege)
		return g_strdup_printf("%s %s, so it will see no device; run a plain copy of it, "
				       "which under weft needs no privilege",
				       path, privilege);
	return describe(path, format_obstacle);
}

char *reach_inner_obstacle(const char *path)
{
	return describe(path, inner_obstacle);
}

char *reach_caveat(const char *path)
{
	return describe(path, caveat);
}
