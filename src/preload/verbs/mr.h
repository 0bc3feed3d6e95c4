/* Memory regions, for the files that make special kinds of them. */
#pragma once

#include "preload/verbs/domain.h"

struct mr {
	struct ibv_mr ibv;
	struct object object;
	struct key_grant grant; /* the range and the rights, for re-registration */
	struct keys keys;	/* the PD's */
	uint32_t number;	/* from forget_key_user() */
	struct leased_key leased;
	bool plain; /* a lease could hold it */
	bool on_device;
	bool mappable; /* it has KEY_MAPPABLE */
};

/*
 * Registers `grant`'s range with its flags. `dm` is the object id of device memory, if it lies
 * there.
 */
struct ibv_mr *mr_register(struct pd *pd, struct key_grant grant, uint32_t dm, uintptr_t site);
/* As ibv_reg_mr_iova2(). */
struct ibv_mr *mr_register_memory(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				  unsigned int access, uintptr_t site);
void set_mr_ops(struct verbs_context *verbs);
