#include "cli/source.h"

#include <dwarf.h>
#include <glib.h>
#include <inttypes.h>
#include <libiberty/demangle.h>
#include <stdlib.h>

#include "cli/control.h"
#include "daemon/core/json_text.h"
#include "ipc/libraries.h"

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

/* What is known of one frame. Any of it but `library` may be NULL. */
struct frame {
	const char *library; /* or the program */
	uint64_t offset;
	const char *function;
	const char *file;
	int line;
};

static bool is_users(const struct frame *frame)
{
	g_autofree char *library = g_path_get_basename(frame->library);
	const char *file = frame->file ?: "";

	return !library_carries_calls(library) &&
	       !g_regex_match_simple(
		       "^(libm|libpthread|libstdc\\+\\+|libc\\+\\+(abi)?|"
		       "libgcc_s|libubsan|libweft-sockets|ld-linux.*|linux-vdso)\\.so",
		       library, 0, 0) &&
	       !g_regex_match_simple("/(infiniband/verbs|rdma/rdma_verbs|rdma/rdma_cma)\\.h$|"
				     "^/usr/(.*/)?include/",
				     file, 0, 0);
}

static void add_frame(json_t *frames, const struct frame *frame)
{
	g_autofree char *demangled = frame->function ? cplus_demangle_v3(frame->function, 0) : NULL;
	g_autofree char *name = g_path_get_basename(frame->file ?: frame->library);
	const char *function = demangled ?: frame->function;
	g_autoptr(GString) place = g_string_new(NULL);
	json_t *object;

	if (function && !frame->file)
		g_string_printf(place, "%s() in ", function);
	if (frame->file)
		g_string_printf(place, "%s:%d", name, frame->line);
	else
		g_string_append_printf(place, "%s+0x%" PRIx64, name, frame->offset);
	object = json_pack("{so* so sb}", "function", function ? json_text(function) : NULL,
			   "place", json_text(place->str), "users", is_users(frame));
	if (function && frame->file)
		g_string_prepend(g_string_prepend(place, " at "), function);
	json_object_set_new(object, "text", json_text(place->str));
	json_array_append_new(frames, object);
}

static const char *string_of(Dwarf_Die *die, unsigned int name)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

/* Moves the frame from within an inlined function to the line that calls it. */
static bool step_out(struct frame *frame, Dwarf_Die *unit, Dwarf_Die *scope)
{
	Dwarf_Attribute attribute;
	Dwarf_Word index, line;
	Dwarf_Files *files;

	if (dwarf_formudata(dwarf_attr(scope, DW_AT_call_file, &attribute), &index) ||
	    dwarf_formudata(dwarf_attr(scope, DW_AT_call_line, &attribute), &line) ||
	    dwarf_getsrcfiles(unit, &files, NULL))
		return false;
	frame->file = dwarf_filesrc(files, index, NULL, NULL);
	frame->line = (int)line;
	return true;
}

/* Adds the inlined functions at the address, and leaves `frame` in the one that holds them all. */
static void add_inlined(json_t *frames, struct frame *frame, Dwarf_Die *unit, Dwarf_Addr address)
{
	Dwarf_Die *innermost = NULL, *scopes = NULL;
	int count = dwarf_getscopes(unit, address, &innermost) > 0
			    ? dwarf_getscopes_die(innermost, &scopes)
			    : 0;

	for (int i = 0; i < count; i++) {
		struct frame inner = *frame;

		if (dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine ||
		    !step_out(frame, unit, &scopes[i]))
			continue;
		inner.function = string_of(&scopes[i], DW_AT_linkage_name)
					 ?: string_of(&scopes[i], DW_AT_name);
		add_frame(frames, &inner);
	}
	free(innermost);
	free(scopes);
}

/* clang writes no index of addresses, so each unit is asked in turn. */
static void add_frames(json_t *frames, struct frame frame, Dwfl_Module *module, Dwarf_Addr address)
{
	Dwarf_Die *unit = NULL;
	Dwarf_Addr bias;

	frame.function = dwfl_module_addrname(module, address);
	while (!frame.file && (unit = dwfl_module_nextcu(module, unit, &bias))) {
		Dwarf_Line *row = dwarf_haspc(unit, address - bias) > 0
					  ? dwarf_getsrc_die(unit, address - bias)
					  : NULL;

		if (!row || dwarf_lineno(row, &frame.line))
			continue;
		frame.file = dwarf_linesrc(row, NULL, NULL);
		add_inlined(frames, &frame, unit, address - bias);
	}
	add_frame(frames, &frame);
}

void source_add_frames(json_t *frames, Dwfl_Module *module, Dwarf_Addr address)
{
	Dwarf_Addr start = 0;
	const char *name = dwfl_module_info(module, NULL, &start, NULL, NULL, NULL, NULL, NULL);

	add_frames(frames, (struct frame){ name ?: "?", address - start }, module, address);
}

/* A call is just before its return address. */
static void add_site(json_t *frames, const json_t *site)
{
	struct frame frame = { text_in(site, "file"), number_in(site, "offset") };
	bool exact = json_is_true(json_object_get(site, "exact"));
	Dwfl_Module *module = module_of(frame.library);
	Dwarf_Addr address;

	if (module && address_of_offset(module, frame.offset - !exact, &address))
		add_frames(frames, frame, module, address);
	else
		add_frame(frames, &frame);
}

json_t *source_stack(const json_t *sites)
{
	json_t *frames = json_array();
	const json_t *site;
	size_t index;

	json_array_foreach(sites, index, site)
		add_site(frames, site);
	return frames;
}

const char *source_users_place(const json_t *frames)
{
	const json_t *frame;
	size_t index;

	for (int any = 0; any <= 1; any++)
		json_array_foreach(frames, index, frame)
			if (flag_in(frame, "users") &&
			    (any || !strstr(text_in(frame, "place"), "+0x")))
				return text_in(frame, "place");
	return text_in(json_array_get(frames, 0), "place");
}

void source_resolve(json_t *entry)
{
	g_autoptr(GString) text = g_string_new(text_in(entry, "text"));
	size_t index, from = 0;
	json_t *site;

	json_array_foreach(json_object_get(entry, "sites"), index, site) {
		const char *found = strstr(text->str + from, text_in(site, "text"));
		json_auto_t *frames = json_array();
		const char *place;

		if (!found)
			continue;
		add_site(frames, site);
		place = source_users_place(frames);
		from = found - text->str;
		g_string_erase(text, (gssize)from, (gssize)strlen(text_in(site, "text")));
		g_string_insert(text, (gssize)from, place);
		from += strlen(place);
		json_object_set_new(site, "text", json_string(place));
	}
	json_object_set_new(entry, "text", json_string(text->str));
}
