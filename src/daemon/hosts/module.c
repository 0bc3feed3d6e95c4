#include "daemon/hosts/module.h"

#include <fcntl.h>
#include <unistd.h>

#include "daemon/hosts/jobs.h"
#include "daemon/hosts/stand_ins.h"
#include "daemon/hosts/wardens.h"
#include "daemon/model/clients.h"

/* Rewrites the host's entry in the table that programs have mapped. */
static void publish(const struct host *host)
{
	struct host_identity identity;
	int fd = open(FABRIC_HOST_TABLE, O_WRONLY | O_CLOEXEC);

	if (fd < 0)
		return;
	host_identify(host, &identity);
	if (pwrite(fd, &identity, sizeof(identity), (host->number - 1) * sizeof(identity)) < 0)
		event_log(host->fabric->log, &(struct event){ "host", "not-published", host->name },
			  "programs cannot be told of the state of %s: %m", host->name);
	close(fd);
}

static void settled(struct host *host)
{
	clients_kill_stopped(host);
	publish(host);
}

/*
 * The new state is published before any warden looks for processes, and a new process takes its
 * mark before it reads the state. So either it is found, or it learns that it may not start.
 */
static void host_changed(struct host *host, enum host_state before)
{
	if (host->state == HOST_RUNNING)
		stand_ins_remove(host);
	if (host->state != HOST_OFF)
		wardens_follow_host(host->fabric->wardens, host);
	publish(host);
}

/* For a loss of power the order is made here, while the host still has its clients. */
static void host_reset(struct host *host)
{
	wardens_follow_host(host->fabric->wardens, host);
}

static bool start(struct fabric *fabric, GString *error)
{
	fabric->wardens = wardens_new(fabric, settled);
	return true;
}

static void stop(struct fabric *fabric)
{
	g_clear_pointer(&fabric->wardens, wardens_free);
	for (unsigned int i = 0; i < fabric->host_count; i++)
		stand_ins_remove(&fabric->hosts[i]);
}

const struct module hosts_module = {
	.start = start,
	.stop = stop,
	.requests = job_requests,
	.host_changed = host_changed,
	.host_reset = host_reset,
	.release_descriptor = stand_ins_release_one,
};
