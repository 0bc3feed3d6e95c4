/*
 * A shadow is the daemon's copy of a receive buffer that its own process may overwrite with stale
 * bytes at any moment: see "overtaking" in ipc/landing.h. While there is one, each write to that
 * process's memory goes to the shadow too, and each read takes the shadow's bytes.
 */
#pragma once

#include "daemon/adapter/objects/process.h"

/* It gets its bytes by the write to the buffer that must come next. */
struct shadow *shadow_new(struct process *process, const struct ibv_sge *pieces,
			  unsigned int count);
/* If asked, first writes its bytes to the buffer. */
void shadow_free(struct process *process, struct shadow *shadow, bool rewrite);
bool process_has_shadows(const struct process *process);

/* Writes to the pieces and the shadows. A piece that has been unmapped is passed over. */
void shadows_write(struct process *process, const struct ibv_sge *pieces, unsigned int count,
		   const uint8_t *from);
/* These follow any other write, and any read. */
void shadows_note_write(struct process *process, uint64_t address, const void *bytes,
			size_t length);
void shadows_correct_read(struct process *process, uint64_t address, void *bytes, size_t length);
