#include "warden/census.h"

enum {
	/* On a large machine, other work may make processes faster than they can be read. */
	MOST_NEWBORN = 2000,
};

enum verdict {
	UNKNOWN,
	OUTSIDE,
	SWITCHED_OFF, /* by WEFT_OFF */
	INSIDE,
};

struct entry {
	struct resident resident;
	struct mark mark;
	enum verdict verdict;
	bool spared;
};

struct census {
	const struct order *order;
	GPtrArray *entries;
	GHashTable *by_pid;
	GQueue found;	/* of struct entry, which census_next() has yet to give */
	pid_t followed; /* the last pid that had been given out, and that we have looked at */
	unsigned int newborn;
};

/* The pid that the kernel gave out last. */
static pid_t last_pid(void)
{
	g_autofree char *text = NULL;

	return g_file_get_contents("/proc/loadavg", &text, NULL, NULL) && strchr(text, ' ')
		       ? g_ascii_strtoll(strrchr(text, ' '), NULL, 10)
		       : 0;
}

/* NULL if there is no such process. */
static struct entry *add(struct census *census, pid_t pid)
{
	struct resident resident;

	if (!resident_read(&resident, pid) || resident.is_thread)
		return NULL;

	struct entry *entry = g_new(struct entry, 1);

	*entry = (struct entry){ resident, resident_mark(&resident) };
	g_ptr_array_add(census->entries, entry);
	g_hash_table_insert(census->by_pid, GINT_TO_POINTER(pid), entry);
	return entry;
}

static struct entry *parent_of(const struct census *census, const struct entry *entry)
{
	return g_hash_table_lookup(census->by_pid, GINT_TO_POINTER(entry->resident.parent));
}

/* A command in a container can name only the ancestors that are in there with it. */
static void spare_if_named(struct census *census, struct entry *entry)
{
	if (resident_is_spared(&entry->resident, &census->order->spared))
		for (; entry && !entry->spared; entry = parent_of(census, entry))
			entry->spared = true;
}

static bool is_client(const struct order *order, pid_t pid)
{
	for (unsigned int i = 0; i < MAX_ORDER_CLIENTS && order->clients[i]; i++)
		if (order->clients[i] == pid)
			return true;
	return false;
}

static bool same_mark(struct mark a, struct mark b)
{
	return a.fabric == b.fabric && a.host == b.host && a.job == b.job;
}

static enum verdict decide(const struct order *order, const struct entry *entry,
			   const struct entry *parent)
{
	struct mark mark = entry->mark;
	bool inside = parent && parent->verdict == INSIDE;

	if (is_client(order, entry->resident.pid))
		return INSIDE;
	if (parent && parent->verdict == SWITCHED_OFF && same_mark(mark, parent->mark))
		return SWITCHED_OFF;
	if (mark.fabric == order->fabric && !order->host)
		inside = mark.job == order->job;
	else if (mark.fabric == order->fabric && !mark.is_operator)
		inside = mark.host == order->host;
	if (!inside)
		return OUTSIDE;
	return resident_is_switched_off(&entry->resident) ? SWITCHED_OFF : INSIDE;
}

/* Judges its ancestors first. A pid that was used again meanwhile could make a circle of them. */
static void judge(struct census *census, struct entry *entry)
{
	if (!entry || entry->verdict)
		return;
	entry->verdict = OUTSIDE;
	judge(census, parent_of(census, entry));
	entry->verdict = decide(census->order, entry, parent_of(census, entry));
	if (entry->verdict == INSIDE && !entry->spared)
		g_queue_push_tail(&census->found, entry);
}

struct census *census_new(const struct order *order)
{
	struct census *census = g_new(struct census, 1);

	*census = (struct census){ order, g_ptr_array_new_with_free_func(g_free),
				   g_hash_table_new(NULL, NULL), .followed = last_pid() };

	g_autoptr(GArray) pids = proc_list("/proc");

	for (unsigned int i = 0; i < pids->len; i++)
		add(census, g_array_index(pids, int, i));
	for (unsigned int i = 0; i < census->entries->len; i++)
		spare_if_named(census, census->entries->pdata[i]);
	for (unsigned int i = 0; i < census->entries->len; i++)
		judge(census, census->entries->pdata[i]);
	return census;
}

void census_free(struct census *census)
{
	g_queue_clear(&census->found);
	g_hash_table_unref(census->by_pid);
	g_ptr_array_unref(census->entries);
	g_free(census);
}

/*
 * A process that forks and exits can stay ahead of any listing. So pids are followed in the order
 * in which they were given out: if a process has gone when we come to it, its child is still to
 * come. That ends where pids wrap round.
 */
const struct resident *census_next(struct census *census)
{
	while (!census->found.length && census->followed < last_pid() &&
	       census->newborn++ < MOST_NEWBORN)
		judge(census, add(census, ++census->followed));

	const struct entry *entry = g_queue_pop_head(&census->found);

	return entry ? &entry->resident : NULL;
}
