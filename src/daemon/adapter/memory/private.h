/* What the files of memory/ share. */
#pragma once

#include <errno.h>
#include <sys/uio.h>

#include "daemon/adapter/memory/memory.h"

enum {
	/* Every page size is a multiple of this, so an aligned *tile* of it is all mapped alike. */
	TILE = 4096,
	BATCH_MESSAGES = 256,
	BATCH_BYTES = 16 * 1024,
};

/* A tile of a process's memory. With no owner it is none. */
struct tile {
	struct process *owner;
	uint64_t address;
};

/* Whole messages for one tile, which will be written with one call. See batch.c. */
struct batch {
	bool open;
	struct tile tile;
	unsigned int part_count;
	unsigned int piece_count;
	uint32_t length;
	struct iovec parts[BATCH_MESSAGES];	 /* where they go */
	struct iovec pieces[2 * BATCH_MESSAGES]; /* of `bytes` */
	uint8_t bytes[BATCH_BYTES];
};

/* The tile that a request was last gathered from. It holds until memory_flush(). */
struct gathered {
	struct tile tile;
	bool copied;
	uint8_t bytes[TILE];
};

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
	struct batch batch;
	struct gathered gathered;
};

struct process_memory {
	int maps;	       /* its /proc/PID/maps, or -1 */
	bool only_by_mem_fd;   /* calls by pid are forbidden */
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

/* None if the bytes lie in several. */
static inline struct tile tile_of(const struct location *location)
{
	uint64_t offset = location->address % TILE;

	return (struct tile){ offset + location->length <= TILE ? location->owner : NULL,
			      location->address - offset };
}

static inline bool same_tile(struct tile a, struct tile b)
{
	return a.owner && a.owner == b.owner && a.address == b.address;
}

/* by_pid.c. These copy once where a mem_fd copies twice. The mem_fd serves if they do not. */
bool reaches_by_pid(const struct process *process);
bool read_by_pid(struct process *process, uint64_t address, void *to, size_t length);
/* Returns how many bytes it wrote. Each of `pieces` lands after those before it. */
size_t write_by_pid(struct process *process, const struct iovec *pieces, unsigned int piece_count,
		    const struct iovec *parts, unsigned int part_count);

/* batch.c. Whether it has taken the message, whose last `tail` bytes are to land last. */
bool batch_add(struct batch *batch, const struct location *to, const uint8_t *bytes, uint32_t tail);
void batch_land(struct batch *batch);

/* stage.c. Lands the batch too. */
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
