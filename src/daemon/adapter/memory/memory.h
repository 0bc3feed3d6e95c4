/*
 * The engine's one way into programs' memory: locate, then read, write or change atomically.
 *
 * Writes may wait: adjacent packets are written with one call, and --ordering weak holds some
 * bytes back for longer. The calls below say what lands when. A failure is remembered for the QP.
 */
#pragma once

#include "daemon/adapter/objects/qp.h"

/* `landed` is called when all that was held back for a QP has landed. */
void memory_start(struct adapters *adapters, void (*landed)(struct qp *qp));
void memory_stop(struct adapters *adapters);
void memory_add_process(struct process *process);
void memory_remove_process(struct process *process);
void memory_add_qp(struct qp *qp);
void memory_remove_qp(struct qp *qp);
/* Takes over the process's /proc/PID/maps, by which on-demand regions are checked. */
void memory_set_maps(struct process *process, int maps);

/* Bytes of a process's memory that a key allows a QP to use. */
struct location {
	struct process *owner;
	uint64_t address;
	uint32_t length;
	bool relaxed; /* the region has IBV_ACCESS_RELAXED_ORDERING */
};

/* These return 0 or a negative errno. A location holds until memory_flush(). */
int memory_locate(struct qp *qp, const struct memory_ref *ref, struct location *location);
/* A `remote` read sees all that the QP has written, even what is held back. */
int memory_read(struct qp *qp, const struct location *location, bool remote, void *to);
/* A `borrowed` source is not copied: it must stay until the next read, or memory_flush(). */
void memory_write(struct qp *qp, const struct location *location, const void *from, bool borrowed);
/* Lands the QP's writes, unless they are held back. A negative errno if any has failed. */
int memory_end_message(struct qp *qp, bool ends_write);
/* `compare` is NULL for an addition. The caller holds the address's atomic lock. */
int memory_atomic(struct qp *qp, const struct location *location, const uint64_t *compare,
		  uint64_t swap_add, uint64_t *original);

/*
 * From now until memory_flush(), memory_end_message() may leave small messages in a *batch*, which
 * lands as one. Nothing may tell a program of them while memory_has_batch().
 */
void memory_open_batch(struct adapters *adapters);
bool memory_has_batch(const struct adapters *adapters);
void memory_land_batch(struct adapters *adapters);

/* Lands every write that is not held back. No key may be revoked between a write and this. */
void memory_flush(struct adapters *adapters);
/* Whether bytes of the QP's WRITEs are held back, so that they must not be acknowledged yet. */
bool memory_holds_back(const struct qp *qp);
/* Lands those now, since the rules order something after them. */
void memory_land_held(struct qp *qp);
/* For RESET: drops what is not yet written of a message, and lands what is held back. */
void memory_forget(struct qp *qp);

/*
 * Makes the region's key invalid, and notes `how` for explanations. Once this returns, neither the
 * engine nor any poster reaches memory by the key.
 */
void memory_revoke(struct region *region, const char *how, uint64_t site);
/* Shows posters and the engine the region's `grant`. */
void memory_grant(struct region *region, uint64_t site);

/* Why a memory access or a bind last failed. */
struct memory_failure {
	const char *why; /* if the key was good; else the verdict tells */
	enum key_verdict verdict;
	struct key_access access;
	struct key_grant grant;
};

const struct memory_failure *memory_last_failure(const struct qp *qp);
