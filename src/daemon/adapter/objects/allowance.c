#include "daemon/adapter/objects/allowance.h"

enum {
	SMALLEST_GRANT = 64
};

#define ALLOWANCES_FOREACH(process, name)                                                          \
	for (struct allowance * (name) = (process) ? (process)->allowances : NULL;                 \
	     (name) && (name) < (process)->allowances + ALLOWANCES; (name)++)

static _Atomic uint32_t *spare_of(const struct allowance *allowance)
{
	const struct process *process = allowance->pd->object.owner;

	return &process->page->spare_handles[allowance - process->allowances];
}

static void resize(struct allowance *allowance, uint32_t handles)
{
	struct object *pd = &allowance->pd->object;

	pd->users += handles - allowance->handles;
	pd->adapter->counts[OBJECT_AH] += handles - allowance->handles;
	allowance->handles = handles;
}

/* The allowance that is like `wanted`, which takes a free place if it is new; or NULL. */
static struct allowance *find(const struct allowance *wanted)
{
	struct process *process = wanted->pd->object.owner;
	struct allowance *vacant = NULL;

	if (!process->allowances)
		process->allowances = g_new0(struct allowance, ALLOWANCES);
	ALLOWANCES_FOREACH(process, allowance) {
		if (allowance->pd == wanted->pd && allowance->port == wanted->port &&
		    allowance->gids == wanted->gids)
			return allowance;
		if (!allowance->pd && !vacant)
			vacant = allowance;
	}
	if (vacant) {
		*vacant = *wanted;
		*spare_of(vacant) = 0;
	}
	return vacant;
}

/* One that is used up doubles, so a process with many handles asks seldom. */
uint32_t allowance_grant(struct pd *pd, const struct ibv_ah_attr *av)
{
	const struct adapter *adapter = pd->object.adapter;
	uint32_t room = adapter->all->fabric->profile.limits.ah - adapter->counts[OBJECT_AH];
	struct allowance *allowance = find(&(struct allowance){
		pd, av->port_num, .gids = av->is_global ? 1U << av->grh.sgid_index : 0 });

	if (!allowance)
		return NO_ALLOWANCE;
	if (!*spare_of(allowance)) {
		uint32_t more = MIN(MAX(allowance->handles, SMALLEST_GRANT), room);

		resize(allowance, allowance->handles + more);
		*spare_of(allowance) += more;
	}
	return allowance - pd->object.owner->allowances;
}

void allowances_withdraw(struct process *process)
{
	ALLOWANCES_FOREACH(process, allowance) {
		uint32_t spare = allowance->pd ? atomic_exchange(spare_of(allowance), 0) : 0;

		if (spare)
			resize(allowance, allowance->handles - MIN(spare, allowance->handles));
	}
}

void allowances_withdraw_all(const struct adapter *adapter)
{
	for (GList *link = adapter_host(adapter)->clients.head; link; link = link->next)
		allowances_withdraw(((struct client *)link->data)->process);
}

uint32_t allowances_held_gids(const struct port *port)
{
	uint32_t held = 0;

	for (GList *link = port->device->host->clients.head; link; link = link->next) {
		struct process *process = ((struct client *)link->data)->process;

		allowances_withdraw(process);
		ALLOWANCES_FOREACH(process, allowance)
			if (allowance->handles && allowance->port == port->number &&
			    allowance->pd->object.adapter->device == port->device)
				held |= allowance->gids;
	}
	return held;
}

void allowances_end(struct object *pd)
{
	ALLOWANCES_FOREACH(pd->owner, allowance)
		if (allowance->pd == (struct pd *)pd) {
			resize(allowance, 0);
			allowance->pd = NULL;
		}
}
