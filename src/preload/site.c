#include "preload/site.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <sys/syscall.h>

#include "ipc/libraries.h"
#include "preload/libc.h"

enum {
	KNOWN_SITES = 8192,
	PROBES = 8,
	DEPTH = 20,
};

/* Each is 0, or a site above a bit that says whether it is the user's. */
static _Atomic uintptr_t known[KNOWN_SITES];

/* `name` is a static function's. C++ may have mangled it, as _ZL, its length, itself and more. */
static bool is_from_header(const char *name)
{
	static const char *const helpers[] = {
		"rdma_reg_msgs",     "rdma_reg_read",	   "rdma_reg_write",	 "rdma_dereg_mr",
		"rdma_post_recv",    "rdma_post_recvv",	   "rdma_post_send",	 "rdma_post_sendv",
		"rdma_post_read",    "rdma_post_readv",	   "rdma_post_write",	 "rdma_post_writev",
		"rdma_post_ud_send", "rdma_get_send_comp", "rdma_get_recv_comp",
	};
	size_t length = strncmp(name, "_ZL", 3) ? strcspn(name, ".")
						: strtoul(name + 3, (char **)&name, 10);

	for (size_t i = 0; i < sizeof(helpers) / sizeof(*helpers); i++)
		if (length == strlen(helpers[i]) && !strncmp(name, helpers[i], length))
			return true;
	return !strncmp(name + strspn(name, "_"), "ibv_", 4);
}

static bool fits(uint64_t offset, uint64_t length, size_t size)
{
	return offset <= size && length <= size - offset;
}

/* The static function of an ELF file that holds the address, or NULL. dladdr() knows none such. */
static const char *static_function_at(const char *file, size_t size, uintptr_t address)
{
	const Elf64_Ehdr *header = (const void *)file;
	const Elf64_Shdr *sections, *table = NULL, *names;
	const Elf64_Sym *symbols;

	if (size < sizeof(*header) ||
	    !fits(header->e_shoff, header->e_shnum * sizeof(*sections), size))
		return NULL;
	sections = (const void *)(file + header->e_shoff);
	for (unsigned int i = 0; i < header->e_shnum; i++)
		if (sections[i].sh_type == SHT_SYMTAB && sections[i].sh_link < header->e_shnum)
			table = &sections[i];
	if (!table)
		return NULL;
	names = &sections[table->sh_link];
	if (!fits(table->sh_offset, table->sh_size, size) ||
	    !fits(names->sh_offset, names->sh_size, size))
		return NULL;
	symbols = (const void *)(file + table->sh_offset);
	for (size_t i = 0; i < table->sh_size / sizeof(*symbols); i++)
		if (symbols[i].st_info == ELF64_ST_INFO(STB_LOCAL, STT_FUNC) &&
		    address - symbols[i].st_value < symbols[i].st_size &&
		    symbols[i].st_name < names->sh_size)
			return file + names->sh_offset + symbols[i].st_name;
	return NULL;
}

static bool lies_in_header_function(const char *path, uintptr_t address)
{
	int fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	off_t size = fd < 0 ? 0 : syscall(SYS_lseek, fd, 0, SEEK_END);
	void *file = size > 0 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
	const char *name = file == MAP_FAILED ? NULL : static_function_at(file, size, address);
	bool result = name && is_from_header(name);

	if (file != MAP_FAILED)
		munmap(file, size);
	if (fd >= 0)
		syscall(SYS_close, fd);
	return result;
}

static bool examine(uintptr_t site)
{
	struct link_map *map;
	Dl_info info;

	if (!dladdr1((void *)(site - 1), &info, (void **)&map, RTLD_DL_LINKMAP))
		return true;
	return !library_carries_calls(map->l_name) &&
	       !lies_in_header_function(*map->l_name ? map->l_name : "/proc/thread-self/exe",
					site - 1 - map->l_addr);
}

static bool is_users(uintptr_t site)
{
	_Atomic uintptr_t *place = NULL;
	int cause = errno;
	bool result;

	for (unsigned int i = 0; i < PROBES; i++) {
		uintptr_t entry = *(place = &known[(site + i) % KNOWN_SITES]);

		if (entry >> 1 == site)
			return entry & 1;
		if (!entry)
			break;
	}
	result = examine(site);
	*place = site << 1 | result;
	errno = cause;
	return result;
}

uintptr_t site_beyond_rdma_core(void)
{
	void *frames[DEPTH];
	int count = backtrace(frames, DEPTH);

	for (int i = 0; i < count; i++)
		if (is_users((uintptr_t)frames[i]))
			return (uintptr_t)frames[i];
	return 0;
}

uintptr_t site_of_user(uintptr_t site)
{
	return !site || is_users(site) ? site : site_beyond_rdma_core() ?: site;
}
