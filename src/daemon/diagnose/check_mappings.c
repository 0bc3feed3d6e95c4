/*
 * --check: regions whose memory has been unmapped. The library marks a region's pages with
 * MADV_RANDOM and MADV_NOHUGEPAGE, which a later mapping at the same address lacks. The program's
 * own advice may replace one, so either counts as the mark. /proc/PID/smaps shows them.
 * Reading that is slow, so it gets a quarter of the time, and a process that is busy is sampled.
 *
 * Pages that madvise() discards leave no trace there, so the library tells of those.
 */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/diagnose/check.h"

#define MOST_CREDIT ((int64_t)(500 * MILLISECOND))

struct range {
	uint64_t start;
	uint64_t end;
};

/* "sr" is what MADV_SEQUENTIAL makes of "rr". */
static bool has_mark(const char *flags)
{
	return strstr(flags, " rr") || strstr(flags, " sr") || strstr(flags, " nh");
}

/* Ascending, with neighbours joined. NULL if the process has gone. */
static GArray *marked_ranges(pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/smaps", pid);
	g_autofree char *text = NULL;
	struct range range = { 0 };
	GArray *ranges;
	char *rest;

	if (!g_file_get_contents(path, &text, NULL, NULL) || !*text)
		return NULL;
	ranges = g_array_new(false, false, sizeof(range));
	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
		struct range *last =
			ranges->len ? &g_array_index(ranges, struct range, ranges->len - 1) : NULL;
		char *end;

		if (!g_ascii_isupper(line[0])) {
			range.start = strtoull(line, &end, 16);
			range.end = strtoull(end + 1, NULL, 16);
		} else if (g_str_has_prefix(line, "VmFlags:") && has_mark(line)) {
			if (last && last->end == range.start)
				last->end = range.end;
			else
				g_array_append_val(ranges, range);
		}
	}
	return ranges;
}

/* Keeps the first part that has lost its mark. */
static void find_hole(struct region *region, const GArray *ranges)
{
	struct range hole = { region->grant.address, region->grant.address + region->grant.length };

	for (unsigned int i = 0; i < ranges->len && hole.start < hole.end; i++) {
		const struct range *range = &g_array_index(ranges, struct range, i);

		if (range->start > hole.start) {
			hole.end = MIN(hole.end, range->start);
			break;
		}
		hole.start = MAX(hole.start, range->end);
	}
	if (hole.start < hole.end) {
		object_notes(&region->object)->hole_start = hole.start;
		object_notes(&region->object)->hole_end = hole.end;
		object_notes(&region->object)->marked = false;
	}
}

static void scan(struct process *process)
{
	struct process_checks *checks = checks_of_process(process);
	uint64_t start = adapter_clock();
	g_autoptr(GArray) ranges = NULL;

	checks->scan_credit =
		MIN(MOST_CREDIT, checks->scan_credit + (int64_t)(start - checks->scan_time) / 4);
	checks->scan_time = start;
	if (checks->scan_credit < 0)
		return;
	ranges = marked_ranges(process->client->pid);
	/* A process that is ending loses its mappings while we read. */
	for (uint32_t id = 1; ranges && process_lives(process) && id < process->objects->len;
	     id++) {
		struct region *region = (struct region *)object_at(process, id);

		if (region && region->object.kind == OBJECT_MR &&
		    object_notes(&region->object)->marked)
			find_hole(region, ranges);
	}
	checks->scan_credit -= (int64_t)(adapter_clock() - start);
}

static void region_registered(struct region *region, bool marked)
{
	struct object_notes *notes =
		region->object.owner->checked ? object_notes(&region->object) : NULL;

	if (!notes)
		return;
	g_clear_pointer(&notes->discarded, g_array_unref);
	*notes = (struct object_notes){ .marked = marked };
}

/* An on-demand region follows its pages, and device memory has none. */
static void pages_discarded(struct process *process, const struct discarded_pages *pages)
{
	enum {
		MOST_RANGES = 256
	};

	for (uint32_t id = 1; id < process->objects->len; id++) {
		struct region *region = object_of_kind(process, id, OBJECT_MR);
		GArray **ranges;

		if (!region || !region->object.pinned || pages->end <= region->grant.address ||
		    pages->start >= region->grant.address + region->grant.length ||
		    ((region->grant.flags & KEY_SHARED) && !pages->shared_too))
			continue;
		ranges = &object_notes(&region->object)->discarded;
		if (!*ranges)
			*ranges = g_array_new(false, false, sizeof(*pages));
		if ((*ranges)->len < MOST_RANGES)
			g_array_append_val(*ranges, *pages);
	}
}

static const struct discarded_pages *find_discarded(const struct object_notes *notes,
						    struct range used)
{
	for (unsigned int i = 0; notes->discarded && i < notes->discarded->len; i++) {
		const struct discarded_pages *pages =
			&g_array_index(notes->discarded, struct discarded_pages, i);

		if (used.start < pages->end && used.end > pages->start)
			return pages;
	}
	return NULL;
}

static void memory_used(struct qp *qp, uint32_t key, uint64_t address, uint64_t length)
{
	struct process *process = qp_owner(qp);
	const struct key_record *record =
		checks_of_process(process) ? key_record_of(qp->adapter, key) : NULL;
	const struct region *region = record ? record->region : NULL;
	const struct discarded_pages *discarded;
	const struct object_notes *notes;
	struct story story;

	if (!region)
		return;
	if (region->bound)
		region = region->bound;
	notes = object_notes(&region->object);
	if (notes->marked)
		scan(process);
	discarded = find_discarded(notes, (struct range){ address, address + length });
	if ((!discarded && (address >= notes->hole_end || address + length <= notes->hole_start)) ||
	    memory_is_gone(process->client->memory) ||
	    !finding_begin(&story, process->client,
			   discarded ? "region_discarded" : "region_unmapped",
			   region->record->made_site, qp_number(qp)))
		return;
	story_add(&story, "the region with key 0x%x", region->grant.key);
	story_add_site(&story, ", registered at ", process, region->record->made_site);
	story_add(&story, ", is used by ");
	story_add_qp(&story, qp);
	story_add(&story, " at 0x%" PRIx64 ", which has been %s", address,
		  discarded ? "discarded by madvise()" : "unmapped");
	story_add_site(&story, " at ", process, discarded ? discarded->site : 0);
	story_add(
		&story,
		" since: an adapter would use the old pages, not what is there now. Deregister memory before it is freed");
	story_end(&story);
}

/*
 * Registering marks a region's pages, which could hide that an older region at the same address has
 * lost its mark. So there is a scan before each registration.
 */
const struct trace_hooks check_mappings_hooks = {
	.about_to_register = scan,
	.region_registered = region_registered,
	.pages_discarded = pages_discarded,
	.memory_used = memory_used,
};
