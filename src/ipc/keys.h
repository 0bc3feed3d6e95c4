/*
 * A device's table of memory keys. The daemon writes it, except for the pages that it has leased
 * (ipc/lease.h). Posters and the engine check every access against it with key_resolve(). Each slot
 * is a sequence lock, so a reader never waits.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/inline.h"

/* A key is a slot's index above an 8-bit tag. */
enum {
	KEY_SLOTS = 1 << 18
};

/* Beside enum ibv_access_flags. */
enum {
	KEY_VALID = 1 << 16,
	KEY_WINDOW = 1 << 17, /* serves as an rkey only */
	/*
	 * Some page of the region is in a shared mapping, so its bytes can be seen by others and
	 * outlast the process. It is also set where that is not known, as for on-demand regions.
	 */
	KEY_SHARED = 1 << 18,
	KEY_MAPPABLE = 1 << 19, /* a peer may be able to have an alias of it */
};

struct key_grant {
	uint32_t key;
	uint32_t pd; /* unique in the fabric, so it also names the process */
	uint32_t flags;
	uint32_t qpn; /* a type 2 window serves only the QP that bound it; else 0 */
	uint64_t iova;
	uint64_t length;
	uint64_t address; /* of `iova` in the owner's memory */
	uint32_t version; /* its slot's, if key_load() gave it */
};

struct key_slot {
	_Alignas(64) _Atomic uint32_t version; /* odd while the rest changes */
	_Atomic uint32_t key, pd, flags, qpn;
	_Atomic uint64_t iova, length, address;
};

struct key_table {
	struct key_slot slots[KEY_SLOTS];
};

struct key_access {
	uint32_t key;
	uint32_t pd;
	uint32_t rights; /* 0 to read locally */
	uint32_t qpn;
	uint64_t iova;
	uint64_t length;
};

enum key_verdict {
	KEY_OK,
	KEY_UNKNOWN,
	KEY_OTHER_PD,
	KEY_OTHER_QP,
	KEY_OUT_OF_RANGE,
	KEY_LACKS_RIGHT,
};

enum {
	ACCESS_REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	ACCESS_REMOTE_CHANGE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

static inline uint32_t key_index(uint32_t key)
{
	return (key >> 8) & (KEY_SLOTS - 1);
}

static inline uint32_t key_with_tag(uint32_t key, uint32_t tag)
{
	return (key & ~0xffU) | (tag & 0xff);
}

/*
 * False if the slot was changing. Each acquire orders its field before the second load of
 * `version`, and pairs with a release in key_store(): whoever sees a new field sees a changed
 * version.
 */
ALWAYS_INLINE bool key_load(const struct key_table *table, uint32_t key, struct key_grant *grant)
{
	const struct key_slot *slot = &table->slots[key_index(key)];

	grant->version = atomic_load(&slot->version);
	grant->key = atomic_load_explicit(&slot->key, memory_order_acquire);
	grant->pd = atomic_load_explicit(&slot->pd, memory_order_acquire);
	grant->flags = atomic_load_explicit(&slot->flags, memory_order_acquire);
	grant->qpn = atomic_load_explicit(&slot->qpn, memory_order_acquire);
	grant->iova = atomic_load_explicit(&slot->iova, memory_order_acquire);
	grant->length = atomic_load_explicit(&slot->length, memory_order_acquire);
	grant->address = atomic_load_explicit(&slot->address, memory_order_acquire);
	return !(grant->version & 1) && grant->version == atomic_load(&slot->version);
}

/*
 * Whether a grant that key_load() gave is still there. A poster asks after its lseek(), or with its
 * permit taken. The daemon clears a key and then poisons the mem_fds and voids the permits, so
 * either the poster sees the key gone or its copy fails.
 */
ALWAYS_INLINE bool key_stands(const struct key_table *table, const struct key_grant *grant)
{
	return atomic_load(&table->slots[key_index(grant->key)].version) == grant->version;
}

/*
 * A slot has one writer at a time. This pairs with key_load(). The version is sequentially
 * consistent, as is the look for permits or visitors that follows. The fence orders it before the
 * program's next use of the memory, and pairs with that of a poster which checks after it has read.
 */
static inline void key_store(struct key_slot *slot, const struct key_grant *grant)
{
	atomic_fetch_add(&slot->version, 1);
	atomic_store_explicit(&slot->key, grant->key, memory_order_release);
	atomic_store_explicit(&slot->pd, grant->pd, memory_order_release);
	atomic_store_explicit(&slot->flags, grant->flags, memory_order_release);
	atomic_store_explicit(&slot->qpn, grant->qpn, memory_order_release);
	atomic_store_explicit(&slot->iova, grant->iova, memory_order_release);
	atomic_store_explicit(&slot->length, grant->length, memory_order_release);
	atomic_store_explicit(&slot->address, grant->address, memory_order_release);
	atomic_fetch_add(&slot->version, 1);
	atomic_thread_fence(memory_order_release);
}

static inline bool key_covers(const struct key_grant *grant, uint64_t iova, uint64_t length)
{
	return iova >= grant->iova && length <= grant->length &&
	       iova - grant->iova <= grant->length - length;
}

ALWAYS_INLINE enum key_verdict key_judge(const struct key_access *access,
					 const struct key_grant *grant)
{
	if (grant->key != access->key || !(grant->flags & KEY_VALID))
		return KEY_UNKNOWN;
	if ((grant->flags & KEY_WINDOW) && !(access->rights & ACCESS_REMOTE))
		return KEY_UNKNOWN;
	if (grant->pd != access->pd)
		return KEY_OTHER_PD;
	if (grant->qpn && grant->qpn != access->qpn)
		return KEY_OTHER_QP;
	if (!key_covers(grant, access->iova, access->length))
		return KEY_OUT_OF_RANGE;
	return (grant->flags & access->rights) == access->rights ? KEY_OK : KEY_LACKS_RIGHT;
}

/* Where an address that the grant covers lies in the owner's memory. */
static inline uint64_t key_translate(const struct key_grant *grant, uint64_t iova)
{
	return grant->address + (iova - grant->iova);
}

/*
 * Checks an access, and fills `grant` with what the key's slot holds. If the verdict is KEY_OK, it
 * also gives the address in the owner's memory.
 */
ALWAYS_INLINE enum key_verdict key_resolve(const struct key_table *table,
					   const struct key_access *access, struct key_grant *grant,
					   uint64_t *address)
{
	enum key_verdict verdict =
		key_load(table, access->key, grant) ? key_judge(access, grant) : KEY_UNKNOWN;

	if (verdict == KEY_OK)
		*address = key_translate(grant, access->iova);
	return verdict;
}

/* Where an element of a work request's scatter or gather list lies. */
struct local_buffer {
	uint64_t address;
	uint32_t flags; /* of its region */
};

/* key_resolve() for such an element. `rights` is 0 to read it, or IBV_ACCESS_LOCAL_WRITE. */
ALWAYS_INLINE enum key_verdict key_resolve_local(const struct key_table *table, uint32_t pd,
						 const struct ibv_sge *sge, uint32_t rights,
						 struct local_buffer *buffer)
{
	struct key_access access = { sge->lkey, pd, rights, 0, sge->addr, sge->length };
	struct key_grant grant;
	enum key_verdict verdict = key_resolve(table, &access, &grant, &buffer->address);

	buffer->flags = grant.flags;
	return verdict;
}
