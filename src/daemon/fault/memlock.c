#include "daemon/fault/memlock.h"

#include <linux/capability.h>
#include <string.h>

#include "daemon/core/client.h"
#include "proc/resident.h"

/* Reads the number after `label` in a file of /proc/PID. Leaves `number` if there is none. */
static void read_number(pid_t pid, const char *file, const char *label, int base, uint64_t *number)
{
	g_autofree char *text = resident_read_file(pid, file, NULL);
	const char *at = text ? strstr(text, label) : NULL;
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
	g_autofree char *map = NULL;
	uint64_t capabilities = 0;

	read_number(pid, "status", "\nCapEff:", 16, &capabilities);
	if (capabilities >> CAP_IPC_LOCK & 1)
		map = resident_read_file(pid, "uid_map", NULL);
	return map && strstr(map, " 4294967295");
}

/* From /proc, since prlimit() does not tell of another user's process. */
static uint64_t own_limit(pid_t pid)
{
	uint64_t limit = UINT64_MAX;

	if (!may_lock_all(pid))
		read_number(pid, "limits", "\nMax locked memory", 10, &limit);
	return limit;
}

static struct fault *memlock_on(const struct host *host)
{
	LIVE_FAULTS_FOREACH(host->fabric->faults, fault)
		if (fault->spec.kind == FAULT_MEMLOCK && fault->state == FAULT_ACTIVE &&
		    fault->spec.target.host == host)
			return fault;
	return NULL;
}

bool faults_limit_pinning(const struct host *host)
{
	return memlock_on(host);
}

bool faults_refuse_pinning(const struct client *client, uint64_t bytes, uint64_t *limit)
{
	struct fault *fault = memlock_on(client->host);

	if (!fault)
		return false;
	*limit = fault->spec.has_limit ? fault->spec.limit : own_limit(client->pid);
	fault->fired += bytes > *limit;
	return bytes > *limit;
}
