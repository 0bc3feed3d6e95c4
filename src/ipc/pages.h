/* The shared pages that belong to the fabric, to a host and to a process. */
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "base/barriers.h"
#include "ipc/channel_page.h"
#include "ipc/limits.h"
#include "ipc/permit.h"
#include "ipc/profile.h"

/* Read-only to programs. */
struct fabric_page {
	pthread_mutex_t daemon; /* robust, and held for the daemon's whole life */
	struct profile profile;
	/*
	 * The *epoch*, which is never 0. It grows whenever a port, a route or a device may have
	 * changed, before any event tells of that. Until it does, the daemon would answer a query,
	 * or judge an address, as it did last time. So the library need not ask again.
	 */
	_Alignas(128) _Atomic uint64_t epoch;
};

/* Acquire: whoever finds the holder dead sees all that it wrote. */
static inline int robust_word(const pthread_mutex_t *mutex)
{
	return __atomic_load_n(&mutex->__data.__lock, __ATOMIC_ACQUIRE);
}

/* The kernel marks a robust mutex whose holder has died, however it died. */
static inline bool holder_died(const pthread_mutex_t *mutex)
{
	return robust_word(mutex) & FUTEX_OWNER_DIED;
}

enum {
	CPU_SLOTS = 1024
};

/* For each CPU, the thread that last spun there on empty CQs. Every process may write this. */
struct cpu_page {
	struct cpu_slot {
		_Alignas(64) _Atomic uint64_t thread;
		_Atomic uint64_t time;
	} cpus[CPU_SLOTS];
};

enum {
	ATOMIC_LOCKS = 64
};

/*
 * A device's locks for atomics, each 0 or its holder's poster id. The daemon takes one by writing
 * its own id and poisoning the holder's mem_fd.
 */
struct atomic_locks {
	struct {
		_Alignas(64) _Atomic uint32_t holder;
	} locks[ATOMIC_LOCKS];
};

/* By the offset within a page, so that two mappings of one word agree. */
static inline _Atomic uint32_t *atomic_lock_for(struct atomic_locks *locks, uint64_t address)
{
	return &locks->locks[address / 8 % ATOMIC_LOCKS].holder;
}

/*
 * No process has memory at this position, so a write that starts there fails. The daemon shares the
 * open file of each mem_fd with its poster, and *poisons* it by seeking here. That waits for a copy
 * in progress, and fails the next one unless the poster seeks again.
 */
#define MEM_FD_POISON (INT64_C(1) << 62)

enum process_alert {
	ALERT_DEAD = 1 << 0, /* the daemon serves this process no longer */
	ALERT_ASK = 1 << 1,  /* a fault may fail any call: ask before posting and polling too */
};

/* A set of a process's objects: a bit for each id, and a bit for each word of those. */
struct object_set {
	_Atomic uint64_t summary[LIMIT_OBJECTS / 64 / 64];
	_Atomic uint64_t words[LIMIT_OBJECTS / 64];
};

/*
 * Any process may add; only the daemon takes out. The bit goes in before its summary, and
 * object_set_visit() takes them in the opposite order, so none is missed. The daemon that finds the
 * bit sees what was written before it.
 */
static inline void object_set_add(struct object_set *set, uint32_t id)
{
	uint32_t word = id / 64;

	atomic_fetch_or(&set->words[word], UINT64_C(1) << id % 64);
	atomic_fetch_or(&set->summary[word / 64], UINT64_C(1) << word % 64);
}

static inline uint64_t object_set_word(_Atomic uint64_t *word, bool take)
{
	uint64_t bits = *word;

	return take && bits ? atomic_exchange(word, 0) : bits;
}

/* Calls `visit` for each id in the set that may be below `limit`; with `take`, empties it. */
static inline void object_set_visit(struct object_set *set, uint32_t limit, bool take,
				    void (*visit)(void *context, uint32_t id), void *context)
{
	for (uint32_t i = 0; i * 64 * 64 < limit; i++)
		for (uint64_t words = object_set_word(&set->summary[i], take); words;
		     words &= words - 1) {
			uint32_t word = i * 64 + __builtin_ctzll(words);

			for (uint64_t bits = object_set_word(&set->words[word], take); bits;
			     bits &= bits - 1)
				visit(context, word * 64 + __builtin_ctzll(bits));
		}
}

enum sleep_kind {
	SLEEP_NONE,
	SLEEP_FOR_CQ_EVENT,
	/* In a destroy, until the object's events have been acknowledged. */
	SLEEP_FOR_CQ_ACKS,
	SLEEP_FOR_CQ_ASYNC_ACKS,
	SLEEP_FOR_QP_ACKS,
	SLEEP_FOR_SRQ_ACKS,
	SLEEP_KINDS,
};

enum {
	SLEEP_NOTES = 64
};

/* What a thread sleeps for inside a verb. This serves only explanations. */
struct sleep_note {
	_Atomic uint32_t kind;
	_Atomic uint32_t number; /* the channel's object id, or how many events are owed */
	_Atomic uint64_t site;
};

enum {
	ALLOWANCES = 256, /* of a process; see daemon/adapter/objects/allowance.h */
	NO_ALLOWANCE = ALLOWANCES,
};

struct process_page {
	_Alignas(128) _Atomic uint32_t alert; /* the daemon's */
	_Atomic uint32_t deferral;	      /* the daemon's too; see ipc/landing.h */
	/*
	 * Robust, and held by some thread of the process. It is marked before the process can be
	 * waited for, so no peer delivers to one that it knows to be dead. As the thread may have
	 * ended alone, the mark only sends the peer to ask the daemon.
	 */
	pthread_mutex_t alive;
	_Atomic uint32_t closed_ways; /* the owner's: a set of enum way */
	/* The daemon sets it when a peer's key has gone, and the owner clears it. */
	_Atomic uint32_t has_stale_aliases;

	_Alignas(128) _Atomic uint32_t visitors; /* see visit_begin() */
	struct permits permits;

	/*
	 * A hint, in no order with anything: what senders have spent on placing payloads that they
	 * could have deferred.
	 */
	_Alignas(128) _Atomic uint32_t placing_cost;

	/* The doorbell: the QPs and CQs that the daemon should look at. */
	_Alignas(128) _Atomic uint32_t rung; /* the daemon will look without being woken */
	struct object_set bells;

	/*
	 * The CQs that were armed while they held entries, and are owed an event if those stay.
	 * `watching_arms` says that the daemon will look at them without the doorbell.
	 */
	_Alignas(128) _Atomic uint32_t watching_arms;
	struct object_set armed_cqs;

	struct object_set deferring_cqs; /* those that may hold a deferred payload */

	_Alignas(128) struct sleep_note sleeps[SLEEP_NOTES];

	_Atomic uint32_t spare_handles[ALLOWANCES]; /* what is left of each allowance */
	struct channel_page channels[CHANNEL_PAGES];
};

/*
 * A peer counts itself as a *visitor* before the checks of a write by pid or by the mem_fd, and
 * until that is over. The owner clears a leased key or closes a way, and then reads the count. All
 * four steps are sequentially consistent, so an owner that finds no visitor need not ask the daemon
 * to stop any. One that was killed stays.
 */
static inline void visit_begin(struct process_page *page)
{
	atomic_fetch_add(&page->visitors, 1);
}

static inline void visit_end(struct process_page *page)
{
	atomic_fetch_sub(&page->visitors, 1);
}

/*
 * Returns whether the daemon must be woken. The bell is set before `rung`. The daemon clears `rung`
 * and then takes the bells, so it either finds this one or is woken again.
 */
static inline bool doorbell_ring(struct process_page *page, uint32_t id)
{
	object_set_add(&page->bells, id);
	return !atomic_exchange(&page->rung, 1);
}

static inline uint64_t nanoseconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The adapter's clock, which stamps completions. */
static inline uint64_t adapter_clock(void)
{
	return nanoseconds(CLOCK_MONOTONIC);
}
