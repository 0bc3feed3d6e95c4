/* What the files of memory/ share. */
#pragma once

#include <errno.h>

#include "daemon/adapter/memory/memory.h"

/* Adjacent packets of one QP, which will be written with one call. */
struct stage {
	struct qp *qp;
	struct location location; /* of length 0 if there are none */
	const uint8_t *bytes;	  /* borrowed, or `copy` */
	uint8_t copy[TRANSPORT_BURST];
};

/* The pages of an on-demand region that were last looked up. It holds until memory_flush(). */
struct known_pages {
	const struct process *process;
	uint64_t start;
	uint64_t end;
	bool write;
};

struct memory {
	void (*landed)(struct qp *qp);
	struct known_pages known;
	GRand *dice;	/* NULL unless ordering is weak */
	GQueue holders; /* of struct held_back */
	/*
	 * In the order in which they are closed when descriptors are short: those that no poster
	 * has fetched, then the oldest.
	 */
	GQueue open_mem_fds;
	struct stage stage;
};

struct process_memory {
	int maps;	       /* its /proc/PID/maps, or -1 */
	bool only_by_mem_fd;   /* process_vm_readv() is forbidden */
	GHashTable *mem_fds;   /* on its memory, by the process that may use each */
	GHashTable *reachable; /* the set of processes that have given one for it to use */
	GSList *shadows;

	/* permits.c's. */
	bool knows_namespace;
	bool near; /* it is in the daemon's PID namespace */
	GSList *stragglers;
};

struct qp_memory {
	int write_error;	     /* since the last memory_end_message() */
	struct held_back *held_back; /* usually NULL */
	struct memory_failure failure;
};

/* A copy has failed. Returns -EFAULT. */
static inline int memory_fault(struct qp *qp, struct process *owner)
{
	owner->dying |= memory_is_gone(owner->client->memory);
	qp->memory->failure.why = "the memory has been unmapped";
	return -EFAULT;
}

/* stage.c */
void stage_land(struct memory *memory);

/*
 * weak.c. Writes out of order, and holds some bytes back if they end a WRITE. Returns 0 or a
 * negative errno.
 */
int weak_write(struct qp *qp, const struct location *location, const uint8_t *bytes,
	       bool ends_write);
void weak_land_all(struct memory *memory);

/* mappings.c. Whether the process has pages there that allow the access. */
bool mappings_allow(const struct location *location, bool write);
