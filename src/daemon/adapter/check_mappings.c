/*
 * --check: regions whose memory has been unmapped. The library marks a region's pages with
 * MADV_RANDOM and MADV_NOHUGEPAGE, which a later mapping at the same address lacks. The program's
 * own advice may replace one, so either counts as the mark. /proc/PID/smaps shows them.
 * Reading that is slow, so it gets a quarter of the time, and a process that is busy is sampled.
 */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/adapter/check.h"
#include "daemon/adapter/handlers.h"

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
		region->hole_start = hole.start;
		region->hole_end = hole.end;
		region->marked = false;
	}
}

static void scan(struct adapter_client *client)
{
	struct process_checks *checks = client->checks;
	uint64_t start = adapter_clock();
	g_autoptr(GArray) ranges = NULL;

	checks->scan_credit =
		MIN(MOST_CREDIT, checks->scan_credit + (int64_t)(start - checks->scan_time) / 4);
	checks->scan_time = start;
	if (checks->scan_credit < 0)
		return;
	ranges = marked_ranges(client->client->pid);
	/* A process that is ending loses its mappings while we read. */
	for (uint32_t handle = 1; ranges && client_lives(client) && handle < client->objects->len;
	     handle++) {
		struct region *region = (struct region *)object_at(client, handle);

		if (region && region->object.kind == OBJECT_MR && region->marked)
			find_hole(region, ranges);
	}
	checks->scan_credit -= (int64_t)(adapter_clock() - start);
}

/* Before a registration, whose mark might hide that another region has lost its own. */
int verb_scan(struct verb *verb)
{
	if (verb->owner->checks)
		scan(verb->owner);
	return 0;
}

void check_access(struct qp *qp, uint32_t key, uint64_t address, uint64_t length)
{
	struct adapter_client *client = qp_owner(qp);
	const struct key_record *record = client->checks ? key_record_of(qp->adapter, key) : NULL;
	const struct region *region = record ? record->region : NULL;
	struct story story;

	if (!region)
		return;
	if (region->bound)
		region = region->bound;
	if (region->marked)
		scan(client);
	if (address >= region->hole_end || address + length <= region->hole_start ||
	    memory_is_gone(client->client->memory) ||
	    !finding_begin(&story, client, "region_unmapped", region->record->made_site,
			   qp_number(qp)))
		return;
	story_add(&story, "the region with key 0x%x", region->grant.key);
	story_add_site(&story, ", registered at ", client, region->record->made_site);
	story_add(&story, ", is used by ");
	story_add_qp(&story, qp);
	story_add(
		&story,
		" at 0x%" PRIx64
		", which has been unmapped since: an adapter would use the old pages, not what is there now. Deregister memory before it is freed",
		address);
	story_end(&story);
}
