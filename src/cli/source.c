#include "cli/source.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <glib.h>
#include <stdlib.h>

#include "cli/control.h"

/* Kept open for the life of the command. NULL if the file cannot be read. */
static Dwfl_Module *module_of(const char *file)
{
	static const Dwfl_Callbacks callbacks = {
		.find_elf = dwfl_build_id_find_elf,
		.find_debuginfo = dwfl_standard_find_debuginfo,
		.section_address = dwfl_offline_section_address,
	};
	static GHashTable *modules;
	void *module;
	Dwfl *dwfl;

	if (!modules) {
		modules = g_hash_table_new(g_str_hash, g_str_equal);
		/* Or libdw would stop to ask a server. The program has its own copy by now. */
		g_unsetenv("DEBUGINFOD_URLS");
	}
	if (g_hash_table_lookup_extended(modules, file, NULL, &module))
		return module;
	dwfl = dwfl_begin(&callbacks);
	module = dwfl_report_elf(dwfl, file, file, -1, 0, true);
	dwfl_report_end(dwfl, NULL, NULL);
	if (!module)
		dwfl_end(dwfl);
	g_hash_table_insert(modules, g_strdup(file), module);
	return module;
}

static bool address_of_offset(Dwfl_Module *module, uint64_t offset, Dwarf_Addr *address)
{
	GElf_Addr bias;
	Elf *elf = dwfl_module_getelf(module, &bias);
	GElf_Phdr header;

	for (int i = 0; elf && gelf_getphdr(elf, i, &header); i++)
		if (header.p_type == PT_LOAD && offset - header.p_offset < header.p_filesz) {
			*address = bias + header.p_vaddr + offset - header.p_offset;
			return true;
		}
	return false;
}

static bool is_rdma_header(const char *file)
{
	return file && (strstr(file, "/infiniband/") || strstr(file, "/rdma/")) &&
	       g_str_has_suffix(file, "verbs.h");
}

/* Many verbs are inline functions: steps out of those to the line that calls them. */
static void leave_headers(Dwarf_Die *unit, Dwarf_Addr address, const char **file, int *line)
{
	Dwarf_Die *innermost = NULL, *scopes = NULL;
	int count = dwarf_getscopes(unit, address, &innermost) > 0
			    ? dwarf_getscopes_die(innermost, &scopes)
			    : 0;
	Dwarf_Word file_index, number;
	Dwarf_Attribute attribute;
	Dwarf_Files *files;

	for (int i = 0; i < count && is_rdma_header(*file); i++)
		if (!dwarf_formudata(dwarf_attr(&scopes[i], DW_AT_call_file, &attribute),
				     &file_index) &&
		    !dwarf_formudata(dwarf_attr(&scopes[i], DW_AT_call_line, &attribute),
				     &number) &&
		    !dwarf_getsrcfiles(unit, &files, NULL)) {
			*file = dwarf_filesrc(files, file_index, NULL, NULL);
			*line = (int)number;
		}
	free(innermost);
	free(scopes);
}

/* clang writes no index of addresses, so each unit is asked in turn. */
static char *line_at(Dwfl_Module *module, Dwarf_Addr address)
{
	Dwarf_Die *unit = NULL;
	Dwarf_Addr bias;

	while ((unit = dwfl_module_nextcu(module, unit, &bias))) {
		Dwarf_Line *row = dwarf_haspc(unit, address - bias) > 0
					  ? dwarf_getsrc_die(unit, address - bias)
					  : NULL;
		const char *file = dwarf_linesrc(row, NULL, NULL);
		g_autofree char *name = NULL;
		int line;

		if (!file || dwarf_lineno(row, &line))
			continue;
		leave_headers(unit, address - bias, &file, &line);
		name = file ? g_path_get_basename(file) : NULL;
		return name ? g_strdup_printf("%s:%d", name, line) : NULL;
	}
	return NULL;
}

/* A site is a return address, so the call is just before it. */
static char *describe(const json_t *site)
{
	Dwfl_Module *module = module_of(text_in(site, "file"));
	const char *function;
	Dwarf_Addr address;
	char *line;

	if (!module || !address_of_offset(module, number_in(site, "offset") - 1, &address))
		return NULL;
	line = line_at(module, address);
	function = line ? NULL : dwfl_module_addrname(module, address);
	return function ? g_strdup_printf("%s() in %s", function, text_in(site, "text")) : line;
}

void source_resolve(json_t *entry)
{
	g_autoptr(GString) text = g_string_new(text_in(entry, "text"));
	size_t index, from = 0;
	json_t *site;

	json_array_foreach(json_object_get(entry, "sites"), index, site) {
		const char *found = strstr(text->str + from, text_in(site, "text"));
		g_autofree char *place = found ? describe(site) : NULL;
		g_autofree char *valid = place ? g_utf8_make_valid(place, -1) : NULL;

		if (!valid)
			continue;
		from = found - text->str;
		g_string_erase(text, (gssize)from, (gssize)strlen(text_in(site, "text")));
		g_string_insert(text, (gssize)from, valid);
		from += strlen(valid);
		json_object_set_new(site, "text", json_string(valid));
	}
	json_object_set_new(entry, "text", json_string(text->str));
}
