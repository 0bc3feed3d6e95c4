#include "daemon/fault/memlock.h"

#include <linux/capability.h>
#include <string.h>

#include "daemon/core/client.h"

/* Reads the number after `label` in a file of /proc/PID. Leaves `number` if there is none. */
static void read_number(pid_t pid, const char *file, const char *label, int base, uint64_t *number)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, file);
	g_autofree char *text = NULL;
	const char *at = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, label) : NULL;
	char *end;

	if (!at)
		return;
	at += strlen(label);

	uint64_t value = g_ascii_strtoull(at, &end, base);

	if (end != at)
		*number = value;
}

/* The capability counts only in the machine's own user namespace, which maps every id. */
static bool may_lock_all(pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/uid_map", pid);
	g_autofree char *map = NULL;
	uint64_t capabilities = 0;

	read_number(pid, "status", "\nCapEff:", 16, &capabilities);
	return (capabilities >> CAP_IPC_LOCK & 1) && g_file_get_contents(path, &map, NULL, NULL) &&
	       strstr(map, " 4294967295");
}

/* From /proc, since prlimit() does not tell of another user's process. */
static uint64_t own_limit(pid_t pid)
{
	uint64_t limit = UINT64_MAX;

	if (!may_lock_all(pid))
		read_number(pid, "limits", "\nMax locked memory", 10, &limit);
	return limit;
}

bool faults_refuse_pinning(const struct client *client, uint64_t bytes, uint64_t *limit)
{
	LIVE_FAULTS_FOREACH(client->host->fabric->faults, fault) {
		const struct fault_spec *spec = &fault->spec;

		if (spec->kind != FAULT_MEMLOCK || fault->state != FAULT_ACTIVE ||
		    spec->target.host != client->host)
			continue;
		*limit = spec->has_limit ? spec->limit : own_limit(client->pid);
		fault->fired += bytes > *limit;
		return bytes > *limit;
	}
	return false;
}
