#include "preload/objects/leases.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "preload/libc.h"
#include "preload/objects/mapping.h"
#include "preload/objects/ways.h"

enum {
	/* Only a program that keeps deregistering gains by a lease. */
	MISSES_THAT_PAY = 8,
	/* Slots are used in turn, and so many stay free, so that no key soon comes again. */
	SPARE_SLOTS = 32,
};

static bool has_spare_slots(const struct leases *leases)
{
	return leases->in_use + SPARE_SLOTS < leases->count * lease_slots();
}

static bool claim_slot(struct leases *leases, struct leased_key *leased)
{
	uint32_t each = lease_slots();
	uint32_t total = leases->count * each;
	uint32_t next = atomic_load_explicit(&leases->next, memory_order_relaxed);

	for (uint32_t i = 0; i < total; i++, next++) {
		uint32_t page = next % total / each, slot = next % each;

		if (lease_change(&leases->pages[page].notes[slot], LEASE_FREE, LEASE_CHANGING)) {
			*leased = (struct leased_key){ leases, &leases->pages[page].slots[slot],
						       &leases->pages[page].notes[slot] };
			atomic_store_explicit(&leases->next, next % total + 1,
					      memory_order_relaxed);
			return true;
		}
	}
	return false;
}

bool lease_register(struct leases *leases, const struct object *pd, struct key_grant *grant,
		    uintptr_t site, struct leased_key *leased)
{
	uint64_t epoch = process_epoch(pd->process);
	struct key_grant valid = *grant;

	if (!epoch || epoch != leases->epoch || !has_spare_slots(leases) ||
	    !claim_slot(leases, leased))
		return false;
	leases->in_use++;
	valid.key = grant->key = key_with_tag(leased->slot->key, leased->slot->key + 1);
	valid.flags |= KEY_VALID;
	leased->note->pd = pd->id;
	leased->note->made_site = process_site(pd->process, site);
	key_store(leased->slot, &valid);
	leased->note->state = LEASE_LIVE;
	return true;
}

/*
 * The daemon runs what a process has queued before it serves a verb, and the request may name this
 * key. The engine has not used it yet, or the region would have been adopted.
 */
bool lease_deregister(struct process *process, const struct leased_key *leased,
		      const struct key_grant *grant, uintptr_t site)
{
	struct lease_note *note = leased->note;

	if (!leased->leases->epoch || process_epoch(process) != leased->leases->epoch ||
	    process->has_queued || !lease_change(note, LEASE_LIVE, LEASE_CHANGING))
		return false;
	note->ended_key = grant->key;
	note->ended_made_site = note->made_site;
	note->ended_site = process_site(process, site);
	note->ended_time = adapter_clock();
	key_store(leased->slot, &(struct key_grant){ grant->key });
	ways_stop_visitors(process);
	return true;
}

void lease_free_slot(const struct leased_key *leased)
{
	leased->note->state = LEASE_FREE;
	leased->leases->in_use--;
}

int lease_hand_over(const struct object *context, const struct leased_key *leased, uint32_t key,
		    uint32_t *object_id)
{
	struct call call;
	int error = 0;

	if (leased->note->object_id == NO_OBJECT) {
		call_init(&call, VERBS_ADOPT_MR, context->id, 0);
		call.request.key = key;
		error = call_daemon(context->process, &call);
	}
	*object_id = leased->note->object_id;
	return error;
}

/* With the process's lock held. */
static void fetch_lease(struct leases *leases, const struct object *context)
{
	struct lease_note *notes;
	struct call call;
	void *slots;

	call_init(&call, VERBS_LEASE, context->id, 0);
	if (call_daemon(context->process, &call))
		return;
	slots = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, call.fd,
		     (off_t)(call.reply.lease.first * sizeof(struct key_slot)));
	syscall(SYS_close, call.fd);
	if (slots == MAP_FAILED)
		return;
	NEXT(madvise)(slots, getpagesize(), MADV_DONTFORK);
	notes = mapping_get(context->process, call.reply.lease.notes);
	if (!notes) {
		munmap(slots, getpagesize());
		return;
	}
	leases->pages[leases->count].slots = slots;
	leases->pages[leases->count].notes = notes;
	leases->count++;
}

void leases_note_miss(struct leases *leases, const struct object *context)
{
	int cause = errno;

	if (++leases->missed % MISSES_THAT_PAY || !leases->epoch ||
	    leases->epoch != process_epoch(context->process))
		return;
	pthread_mutex_lock(&context->process->lock);
	if (leases->count < MAX_LEASES && !has_spare_slots(leases))
		fetch_lease(leases, context);
	pthread_mutex_unlock(&context->process->lock);
	errno = cause;
}

void leases_unmap(struct leases *leases, struct process *process)
{
	for (unsigned int i = 0; i < leases->count; i++) {
		munmap(leases->pages[i].slots, getpagesize());
		mapping_put(process, leases->pages[i].notes);
	}
}
