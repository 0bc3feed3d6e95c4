/* Writing. Adjacent packets wait on the stage, and are written with one call. */
#include "daemon/adapter/memory/private.h"
#include "daemon/adapter/memory/shadow.h"

static int write_in_order(const struct location *to, const uint8_t *bytes, uint32_t tail)
{
	const struct iovec pieces[] = { { (void *)bytes, to->length - tail },
					{ (void *)(bytes + to->length - tail), tail } };
	/* The kernel puts no fence between two pieces, so the tail may need a call of its own. */
	uint32_t apart = TOTAL_STORE_ORDER ? 0 : tail;
	const struct iovec part = { (void *)to->address, to->length - apart };

	if (to->length > sizeof(uint64_t) &&
	    write_by_pid(to->owner, pieces, apart ? 1 : 2, &part, 1) == part.iov_len)
		return apart ? client_write_memory(to->owner->client, to->address + part.iov_len,
						   pieces[1].iov_base, apart)
			     : 0;
	return client_write_tail_last(to->owner->client, to->address, bytes, to->length, tail);
}

/* Programs poll on a WRITE's last bytes, so its last word is copied by itself, after the rest. */
static int write_or_batch(struct batch *batch, const struct location *to, const uint8_t *bytes,
			  bool ends_write)
{
	uint32_t tail = ends_write ? MIN(to->length, (to->address + to->length - 1) % 8 + 1) : 0;
	int error;

	if (batch_add(batch, to, bytes, tail))
		return 0;
	batch_land(batch);
	error = write_in_order(to, bytes, tail);
	batch->tile = error ? (struct tile){ 0 } : tile_of(to);
	return error;
}

static void land(struct memory *memory, bool ends_write)
{
	struct stage *stage = &memory->stage;
	struct location *to = &stage->location;

	if (!to->length)
		return;
	if (memory->dice ? weak_write(stage->qp, to, stage->bytes, ends_write)
			 : write_or_batch(&memory->batch, to, stage->bytes, ends_write))
		stage->qp->memory->write_error = memory_fault(stage->qp, to->owner);
	shadows_note_write(to->owner, to->address, stage->bytes, to->length);
	to->length = 0;
}

void stage_land(struct memory *memory)
{
	land(memory, false);
	batch_land(&memory->batch);
}

void memory_write(struct qp *qp, const struct location *location, const void *from, bool borrowed)
{
	struct memory *memory = qp_adapters(qp)->memory;
	struct stage *stage = &memory->stage;
	uint32_t staged;

	if (stage->qp != qp || stage->location.owner != location->owner ||
	    stage->location.address + stage->location.length != location->address ||
	    location->length > sizeof(stage->copy) - stage->location.length)
		land(memory, false);
	staged = stage->location.length;
	if (!staged) {
		stage->qp = qp;
		stage->location = *location;
		stage->bytes = from;
	}
	if (!borrowed || from != stage->bytes + staged) {
		if (stage->bytes != stage->copy)
			stage->bytes = memcpy(stage->copy, stage->bytes, staged);
		memcpy(stage->copy + staged, from, location->length);
	}
	stage->location.length = staged + location->length;
}

int memory_end_message(struct qp *qp, bool ends_write)
{
	struct memory *memory = qp_adapters(qp)->memory;
	int error;

	if (memory->stage.qp == qp)
		land(memory, ends_write);
	error = qp->memory->write_error;
	qp->memory->write_error = 0;
	return error;
}

void memory_forget(struct qp *qp)
{
	struct stage *stage = &qp_adapters(qp)->memory->stage;

	if (stage->qp == qp)
		stage->location.length = 0;
	qp->memory->write_error = 0;
	memory_land_held(qp);
}
