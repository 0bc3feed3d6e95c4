#include "daemon/fault/module.h"

#include "daemon/fault/calls.h"
#include "daemon/fault/fast_timeouts.h"
#include "daemon/fault/memlock.h"
#include "daemon/fault/packets.h"
#include "daemon/fault/registry.h"
#include "daemon/fault/requests.h"

static bool start(struct fabric *fabric, GString *error)
{
	struct faults *faults = fabric->faults = g_new0(struct faults, 1);

	faults_init(faults, fabric);
	packets_start(faults);
	fast_timeouts_start(faults);
	return true;
}

/* The requests have been cancelled by now, so no fault has an owner. */
static void stop(struct fabric *fabric)
{
	fast_timeouts_stop(fabric->faults);
	packets_stop(fabric->faults);
	faults_forget_all(fabric->faults);
	g_clear_pointer(&fabric->faults, g_free);
}

static void status(struct fabric *fabric, json_t *status)
{
	json_object_set_new(status, "faults", faults_to_json(fabric->faults, NULL));
}

const struct module fault_module = {
	.start = start,
	.stop = stop,
	.requests = fault_requests,
	.fail_call = faults_fail_call,
	.limits_pinning = faults_limit_pinning,
	.refuses_pinning = faults_refuse_pinning,
	.watches_fast_calls = faults_watch_fast_calls,
	.before_sleep = fast_timeouts_before_sleep,
	.status = status,
};
