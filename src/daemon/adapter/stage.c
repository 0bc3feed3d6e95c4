#include "daemon/adapter/landing.h"
#include "daemon/adapter/memory.h"

static struct {
	struct qp *qp;
	struct adapter_client *owner;
	uint64_t address;
	uint32_t length;
	bool relaxed;
	const uint8_t *bytes; /* borrowed, or `copy` */
	uint8_t copy[TRANSPORT_BURST];
} stage;

/* Programs poll on a WRITE's last bytes, so with `tail_last` its last word is copied by itself. */
static void land(bool tail_last)
{
	uint32_t tail =
		tail_last ? MIN(stage.length, (stage.address + stage.length - 1) % 8 + 1) : 0;
	const struct client *client;

	if (!stage.length)
		return;
	client = stage.owner->client;
	if (fabric.options.weak_ordering) {
		struct placed bytes = { client, stage.address, stage.bytes, stage.length,
					stage.relaxed };

		if (placement_write(stage.qp, &bytes, tail_last))
			stage.qp->stage_error = memory_fault(stage.qp, stage.owner);
	} else if (client_write_tail_last(client, stage.address, stage.bytes, stage.length, tail)) {
		stage.qp->stage_error = memory_fault(stage.qp, stage.owner);
	}
	landing_note_write(stage.owner, stage.address, stage.bytes, stage.length);
	stage.length = 0;
}

void stage_land(void)
{
	land(false);
}

void stage_add(struct qp *qp, uint64_t address, const void *from, uint32_t length, bool relaxed)
{
	if (stage.qp != qp || stage.owner != qp_owner(qp) ||
	    stage.address + stage.length != address || length > sizeof(stage.copy) - stage.length)
		stage_land();
	if (!stage.length) {
		stage.qp = qp;
		stage.owner = qp_owner(qp);
		stage.address = address;
		stage.relaxed = relaxed;
		stage.bytes = from;
	}
	if (!memory_lends(from) || from != stage.bytes + stage.length) {
		if (stage.bytes != stage.copy)
			stage.bytes = memcpy(stage.copy, stage.bytes, stage.length);
		memcpy(stage.copy + stage.length, from, length);
	}
	stage.length += length;
}

int stage_flush(struct transport *transport, bool ends_write)
{
	struct qp *qp = qp_of(transport);
	int error;

	if (stage.qp == qp)
		land(ends_write);
	error = qp->stage_error;
	qp->stage_error = 0;
	return error;
}

void stage_forget(struct qp *qp)
{
	if (stage.qp == qp)
		stage.length = 0;
	qp->stage_error = 0;
	placement_finish(qp);
}
