#include "daemon/adapter/memory/shadow.h"
#include "daemon/adapter/memory/private.h"

struct shadow {
	unsigned int count;
	struct ibv_sge pieces[LIMIT_SGE];
	uint8_t bytes[]; /* what the pieces should hold, one after another */
};

/* Copies the bytes that a range has in common with the shadows, in one direction or the other. */
static void exchange(const struct process *process, uint64_t address, uint8_t *bytes, size_t length,
		     bool to_shadows)
{
	for (const GSList *link = process->memory->shadows; link; link = link->next) {
		struct shadow *shadow = link->data;
		uint8_t *kept = shadow->bytes;

		for (const struct ibv_sge *piece = shadow->pieces;
		     piece < shadow->pieces + shadow->count; kept += piece++->length) {
			uint64_t start = MAX(address, piece->addr);
			uint64_t end = MIN(address + length, piece->addr + piece->length);

			if (start < end && to_shadows)
				memcpy(kept + (start - piece->addr), bytes + (start - address),
				       end - start);
			else if (start < end)
				memcpy(bytes + (start - address), kept + (start - piece->addr),
				       end - start);
		}
	}
}

void shadows_note_write(struct process *process, uint64_t address, const void *bytes, size_t length)
{
	exchange(process, address, (uint8_t *)bytes, length, true);
}

void shadows_correct_read(struct process *process, uint64_t address, void *bytes, size_t length)
{
	exchange(process, address, bytes, length, false);
}

void shadows_write(struct process *process, const struct ibv_sge *pieces, unsigned int count,
		   const uint8_t *from)
{
	for (const struct ibv_sge *piece = pieces; piece < pieces + count;
	     from += piece++->length) {
		client_write_memory(process->client, piece->addr, from, piece->length);
		shadows_note_write(process, piece->addr, from, piece->length);
	}
}

struct shadow *shadow_new(struct process *process, const struct ibv_sge *pieces, unsigned int count)
{
	struct shadow *shadow = g_malloc0(sizeof(*shadow) + sge_total(pieces, count));

	shadow->count = count;
	memcpy(shadow->pieces, pieces, count * sizeof(*pieces));
	process->memory->shadows = g_slist_prepend(process->memory->shadows, shadow);
	return shadow;
}

void shadow_free(struct process *process, struct shadow *shadow, bool rewrite)
{
	process->memory->shadows = g_slist_remove(process->memory->shadows, shadow);
	if (rewrite)
		shadows_write(process, shadow->pieces, shadow->count, shadow->bytes);
	g_free(shadow);
}

bool process_has_shadows(const struct process *process)
{
	return process->memory->shadows;
}
