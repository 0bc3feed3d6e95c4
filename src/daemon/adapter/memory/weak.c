/*
 * --ordering weak: the last bytes of a message land first, and the rest later and shuffled.
 *
 * The rest of a WRITE is held back for some milliseconds, and its ACK with it, so that completions
 * keep their meaning. Whatever the rules order after the WRITE makes it land at once: a receive
 * completion, a READ, an atomic, a later WRITE unless its region is relaxed, the loss of a key.
 */
#include "daemon/adapter/memory/private.h"
#include "daemon/core/scheduling.h"

#define SHORTEST_HOLD (250 * MICROSECOND)
/* A hold goes on by this much at a time while its target is starved of a CPU. */
#define EXTENSION MILLISECOND
#define LONGEST_HOLD (40 * MILLISECOND) /* well within the shortest ACK timeout */

enum {
	HOLD_DOUBLINGS = 6,
	/* The daemon sleeps this long between two parts of a message that it cannot hold back. */
	GAP_MICROSECONDS = 20,
	/* An aligned block is never split: rsockets polls on descriptors of this size. */
	BLOCK = 16,
	PIECES = 4,
	MOST_HELD = 64, /* WRITEs of one QP */
};

/* Bytes on their way to a place. */
struct placed {
	const struct client *client;
	uint64_t address;
	const uint8_t *bytes;
	uint32_t length;
	bool relaxed;
};

struct held_back {
	GList link; /* in `holders` */
	struct qp *qp;
	GPtrArray *writes; /* each a struct placed, followed by its bytes */
	struct timer timer;
	uint64_t deadline;
	pid_t target;
	uint64_t cpu_time; /* the target's, when it last had something new to see */
};

static int write_part(const struct placed *placed, uint32_t from, uint32_t to)
{
	return from < to ? client_write_memory(placed->client, placed->address + from,
					       placed->bytes + from, to - from)
			 : 0;
}

/* The offset of the block that holds the byte at `offset`, or 0. */
static uint32_t block_start(const struct placed *placed, uint32_t offset)
{
	return offset - MIN(offset, (placed->address + offset) % BLOCK);
}

static int write_shuffled(GRand *dice, const struct placed *placed)
{
	unsigned int first = g_rand_int_range(dice, 0, PIECES);
	int error = 0;

	for (unsigned int i = 0; i < PIECES && !error; i++) {
		unsigned int piece = (first + PIECES - i) % PIECES;
		uint32_t end = placed->length * (piece + 1) / PIECES;

		error = write_part(placed, block_start(placed, placed->length * piece / PIECES),
				   end == placed->length ? end : block_start(placed, end));
	}
	return error;
}

/* The memory was there when the bytes were held. If it is gone now, nobody can miss them. */
static void land(struct held_back *held)
{
	struct qp *qp = held->qp;
	struct memory *memory = qp_adapters(qp)->memory;

	for (unsigned int i = held->writes->len; i--;)
		write_shuffled(memory->dice, held->writes->pdata[i]);
	qp->memory->held_back = NULL;
	memory->landed(qp);
	timer_stop(&held->timer);
	g_queue_unlink(&memory->holders, &held->link);
	g_ptr_array_unref(held->writes);
	g_free(held);
}

/* On a busy machine the target may have spent the whole hold waiting for a CPU. */
static void time_is_up(struct timer *timer)
{
	struct held_back *held = container_of(timer, struct held_back, timer);

	if (clock_now(timer->loop) < held->deadline &&
	    scheduling_is_starved(held->target, held->cpu_time))
		timer_start_after(timer, EXTENSION);
	else
		land(held);
}

void memory_land_held(struct qp *qp)
{
	if (!qp->memory->held_back)
		return;
	g_usleep(GAP_MICROSECONDS);
	land(qp->memory->held_back);
}

void weak_land_all(struct memory *memory)
{
	while (memory->holders.length)
		land(g_queue_peek_head(&memory->holders));
}

static struct held_back *held_back_new(struct qp *qp)
{
	struct memory *memory = qp_adapters(qp)->memory;
	struct held_back *held = g_new(struct held_back, 1);

	*held = (struct held_back){
		.link.data = held,
		.qp = qp,
		.writes = g_ptr_array_new_with_free_func(g_free),
		.deadline = clock_now(qp_adapters(qp)->loop) + LONGEST_HOLD,
	};
	g_queue_push_tail_link(&memory->holders, &held->link);
	timer_init(&held->timer, qp_adapters(qp)->loop, time_is_up);
	timer_start_after(&held->timer,
			  SHORTEST_HOLD << g_rand_int_range(memory->dice, 0, HOLD_DOUBLINGS));
	return held;
}

/* Reading the memory first finds a hole in it while the WRITE can still be refused. */
static int hold(struct qp *qp, const struct placed *placed)
{
	struct placed *copy = g_malloc(sizeof(*copy) + placed->length);
	int error = client_read_memory(placed->client, placed->address, copy + 1, placed->length);

	if (error) {
		g_free(copy);
		return error;
	}
	*copy = *placed;
	copy->bytes = memcpy(copy + 1, placed->bytes, placed->length);
	if (!qp->memory->held_back)
		qp->memory->held_back = held_back_new(qp);
	g_ptr_array_add(qp->memory->held_back->writes, copy);
	return 0;
}

/* Where two WRITEs overlap, the later one's bytes must be the ones that stay. */
static bool may_pass(const struct held_back *held, const struct placed *placed)
{
	for (unsigned int i = 0; i < held->writes->len; i++) {
		const struct placed *earlier = held->writes->pdata[i];

		if (earlier->address < placed->address + placed->length &&
		    placed->address < earlier->address + earlier->length)
			return false;
	}
	return placed->relaxed && held->writes->len < MOST_HELD;
}

static int place(struct qp *qp, const struct placed *placed, bool ends_write)
{
	GRand *dice = qp_adapters(qp)->memory->dice;
	struct placed rest = *placed;

	if (qp->memory->held_back && !(ends_write && may_pass(qp->memory->held_back, placed)))
		memory_land_held(qp);
	/* Holding all of it lets a later WRITE pass even one of a single block. */
	if (ends_write && placed->relaxed && !g_rand_int_range(dice, 0, 4))
		return hold(qp, placed);
	rest.length = block_start(placed, placed->length - 1);

	int error = write_part(placed, rest.length, placed->length);

	if (error || !rest.length)
		return error;
	if (ends_write)
		return hold(qp, &rest);
	g_usleep(GAP_MICROSECONDS);
	return write_shuffled(dice, &rest);
}

int weak_write(struct qp *qp, const struct location *location, const uint8_t *bytes,
	       bool ends_write)
{
	const struct client *client = location->owner->client;
	struct placed placed = { client, location->address, bytes, location->length,
				 location->relaxed };
	int error = place(qp, &placed, ends_write);
	struct held_back *held = qp->memory->held_back;

	if (held) {
		held->target = client->pid;
		held->cpu_time = scheduling_cpu_time(client->pid);
	}
	return error;
}

bool memory_holds_back(const struct qp *qp)
{
	return qp->memory->held_back;
}
