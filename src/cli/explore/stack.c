#include "cli/explore/stack.h"

#include <elfutils/libdwfl.h>

#include "cli/belonging.h"
#include "cli/control.h"
#include "cli/source.h"
#include "daemon/core/json_text.h"
#include "ipc/maps.h"
#include "proc/resident.h"

enum {
	MOST_FRAMES = 64,
	SAMPLE_MICROSECONDS = 1000,
};

struct walk {
	char *maps;
	bool skips_handlers;
	unsigned int depth;
	json_t *sites;
};

/* Unwinding needs only .eh_frame, which is in each file itself. */
static int find_no_debuginfo(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
			     const char *file, const char *link, GElf_Word crc, char **found)
{
	return -1;
}

/* A frame that was not left by a call is the innermost, or one that a signal interrupted. */
static int add_frame(Dwfl_Frame *frame, void *context)
{
	struct walk *walk = context;
	struct mapped_file file;
	Dwarf_Addr address;
	bool exact;

	if (!dwfl_frame_pc(frame, &address, &exact))
		return DWARF_CB_ABORT;
	if (exact && walk->skips_handlers)
		json_array_clear(walk->sites);
	if (maps_find_file(walk->maps, address, address + 1, &file))
		json_array_append_new(walk->sites,
				      json_pack("{so sI sb}", "file", json_text(file.name),
						"offset", (json_int_t)file.offset, "exact", exact));
	return ++walk->depth < MOST_FRAMES ? DWARF_CB_OK : DWARF_CB_ABORT;
}

/* `*dwfl` is the caller's, for further walks in the same process. It starts as NULL. */
static json_t *walk_stack(Dwfl **dwfl, pid_t thread, bool skips_handlers)
{
	static const Dwfl_Callbacks callbacks = { dwfl_linux_proc_find_elf, find_no_debuginfo };
	g_autofree char *maps = g_strdup_printf("/proc/%d/maps", thread);
	struct walk walk = { maps, skips_handlers, .sites = json_array() };

	if (!*dwfl) {
		*dwfl = dwfl_begin(&callbacks);
		dwfl_linux_proc_report(*dwfl, thread);
		dwfl_report_end(*dwfl, NULL, NULL);
		dwfl_linux_proc_attach(*dwfl, thread, true);
	}
	dwfl_getthread_frames(*dwfl, thread, add_frame, &walk);
	return walk.sites;
}

json_t *stack_of_stopped(const struct thread *thread)
{
	Dwfl *dwfl = NULL;
	json_auto_t *sites = walk_stack(&dwfl, thread->id, thread->faulted);

	dwfl_end(dwfl);
	return source_stack(sites);
}

struct sampling {
	Dwfl *dwfl;
	json_t *samples;
};

static void take_sample(pid_t thread, void *context)
{
	struct sampling *sampling = context;

	json_array_append_new(sampling->samples, walk_stack(&sampling->dwfl, thread, false));
}

json_t *stack_sample(struct tracer *tracer, pid_t thread, unsigned int count)
{
	struct sampling sampling = { .samples = json_array() };
	json_t *sites;
	size_t i;

	for (i = 0; i < count; i++) {
		if (i)
			g_usleep(SAMPLE_MICROSECONDS);
		tracer_visit(tracer, thread, take_sample, &sampling);
	}
	dwfl_end(sampling.dwfl);
	json_array_foreach(sampling.samples, i, sites)
		json_array_set_new(sampling.samples, i, source_stack(sites));
	return sampling.samples;
}

json_t *process_describe(pid_t pid)
{
	g_autofree char *program = resident_program(pid);
	struct host_identity host = belonging_host_of(pid);

	return json_pack("{so si ss}", "program", json_text(program), "pid", pid, "host",
			 host.name);
}

char *stack_key(const json_t *stack, unsigned int depth)
{
	GString *key = g_string_new(NULL);
	json_t *frame;
	size_t i;

	for (int all = 0; all <= 1 && !key->len; all++)
		json_array_foreach(stack, i, frame)
			if (depth && (all || flag_in(frame, "users"))) {
				g_string_append_printf(key, "\n%s", text_in(frame, "text"));
				depth--;
			}
	return g_string_free(key, false);
}

/* Where the frames end that are worth showing: before those that start the program or the thread.
 */
static size_t end_of(const json_t *stack)
{
	size_t end = json_array_size(stack);
	json_t *frame;
	size_t i;

	json_array_foreach(stack, i, frame) {
		if (g_str_has_prefix(text_in(frame, "function"), "__libc_start"))
			break;
		if (flag_in(frame, "users"))
			end = i + 1;
	}
	return end;
}

/* The frame that the user's innermost has called; 0 if there is none. */
static size_t callee_of(const json_t *stack)
{
	for (size_t i = 0; i < end_of(stack); i++)
		if (flag_in(json_array_get(stack, i), "users"))
			return i ? i - 1 : 0;
	return 0;
}

json_t *stack_to_texts(const json_t *stack, bool whole)
{
	json_t *texts = json_array();

	for (size_t i = whole ? 0 : callee_of(stack), end = end_of(stack); i < end; i++)
		json_array_append(texts, json_object_get(json_array_get(stack, i), "text"));
	return texts;
}
