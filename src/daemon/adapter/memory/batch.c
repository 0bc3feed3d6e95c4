/*
 * A system call for each small message would be most of the engine's work, so messages share one.
 *
 * The engine must know at once whether a message can be written. So the first for a tile is
 * written alone, and only those that follow it there wait. If the tile is unmapped meanwhile, they
 * count as having landed just before that.
 */
#include "base/iovec.h"
#include "daemon/adapter/memory/private.h"

void memory_open_batch(struct adapters *adapters)
{
	adapters->memory->batch.open = true;
}

bool memory_has_batch(const struct adapters *adapters)
{
	return adapters->memory->batch.length;
}

void memory_land_batch(struct adapters *adapters)
{
	batch_land(&adapters->memory->batch);
}

static void add_piece(struct batch *batch, const uint8_t *bytes, uint32_t length)
{
	if (!length)
		return;
	batch->pieces[batch->piece_count++] =
		(struct iovec){ memcpy(batch->bytes + batch->length, bytes, length), length };
	batch->length += length;
}

static bool is_full(const struct batch *batch, uint32_t length)
{
	return batch->part_count == G_N_ELEMENTS(batch->parts) ||
	       batch->piece_count + 2 > G_N_ELEMENTS(batch->pieces) ||
	       batch->length + length > sizeof(batch->bytes);
}

bool batch_add(struct batch *batch, const struct location *to, const uint8_t *bytes, uint32_t tail)
{
	if (!batch->open || !same_tile(batch->tile, tile_of(to)) || !reaches_by_pid(to->owner))
		return false;
	/* A WRITE lands after all that came before it, and a batch has no fence inside. */
	if (!TOTAL_STORE_ORDER && tail)
		return false;
	if (is_full(batch, to->length))
		batch_land(batch);
	iovec_append(batch->parts, &batch->part_count, to->address, to->length);
	add_piece(batch, bytes, to->length - tail);
	add_piece(batch, bytes + to->length - tail, tail);
	return true;
}

/* What is left after the first `written` bytes, piece by piece. */
static void land_by_mem_fd(const struct batch *batch, size_t written)
{
	const struct iovec *part = batch->parts;
	size_t offset = 0, in_part = 0;

	for (const struct iovec *piece = batch->pieces; offset < batch->length; piece++) {
		if (in_part == part->iov_len) {
			part++;
			in_part = 0;
		}
		offset += piece->iov_len;
		if (offset > written)
			client_write_memory(batch->tile.owner->client,
					    (uintptr_t)part->iov_base + in_part, piece->iov_base,
					    piece->iov_len);
		in_part += piece->iov_len;
	}
}

void batch_land(struct batch *batch)
{
	if (!batch->length)
		return;

	size_t written = write_by_pid(batch->tile.owner, batch->pieces, batch->piece_count,
				      batch->parts, batch->part_count);

	if (written < batch->length)
		land_by_mem_fd(batch, written);
	batch->part_count = batch->piece_count = batch->length = 0;
}
