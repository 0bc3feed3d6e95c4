#include "preload/datapath/destination_table.h"

#include <stdlib.h>

enum {
	LOOKS_PER_ADDITION = 2, /* for a destination to replace: more than are added */
};

const struct ibv_ah_attr no_address;

static struct destination **bucket_of(const struct destination_table *table, uint32_t number,
				      const struct ibv_ah_attr *av)
{
	uint64_t hash = (number | (uint64_t)av->dlid << 24 | (uint64_t)av->grh.flow_label << 40) ^
			av->grh.dgid.global.interface_id;

	/* Each bit of a product depends only on the factors' bits up to it. */
	hash = (hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
	return &table->buckets[(hash >> 32) * table->room >> 32];
}

struct destination *destination_table_find(const struct destination_table *table, uint32_t number,
					   const struct ibv_ah_attr *av)
{
	struct destination *destination = table->count ? *bucket_of(table, number, av) : NULL;

	while (destination && !destination_is_named(destination, number, av))
		destination = destination->same_bucket;
	return destination;
}

static void list(struct destination_table *table, struct destination *destination)
{
	struct destination **bucket =
		bucket_of(table, destination->name.number, &destination->name.av);

	destination->same_bucket = *bucket;
	*bucket = destination;
}

static void unlist(struct destination_table *table, const struct destination *destination)
{
	struct destination **link =
		bucket_of(table, destination->name.number, &destination->name.av);

	while (*link != destination)
		link = &(*link)->same_bucket;
	*link = destination->same_bucket;
}

static bool grow(struct destination_table *table)
{
	uint32_t room = table->room ? 2 * table->room : 1;
	struct destination **arrays = calloc(2 * (size_t)room, sizeof(struct destination *));
	struct destination **old = table->all;

	if (!arrays)
		return false;
	table->room = room;
	table->all = arrays;
	table->buckets = arrays + room;
	for (uint32_t i = 0; i < table->count; i++)
		list(table, table->all[i] = old[i]);
	free(old);
	return true;
}

static struct destination *append(struct destination_table *table)
{
	struct destination *destination =
		table->count < table->room || grow(table) ? calloc(1, sizeof(*destination)) : NULL;

	if (destination) {
		destination->index = table->count++;
		table->all[destination->index] = destination;
	}
	return destination;
}

/*
 * A destination whose gate has closed keeps its peer's memory mapped, and that peer may be gone for
 * good, so those are replaced first. In a full table chance chooses, since replacing the oldest
 * would keep none for a QP that sends to all in turn.
 */
static struct destination *find_spare(struct destination_table *table)
{
	for (int i = 0; table->count && i < LOOKS_PER_ADDITION; i++) {
		struct destination *destination = table->all[table->hand++ % table->count];

		if (destination->peer && !destination_is_usable(destination))
			return destination;
	}
	if (table->count < MAX_GATES)
		return NULL;
	table->hand = table->hand * 1664525 + 1013904223;
	return table->all[(table->hand >> 16) % MAX_GATES];
}

struct destination *destination_table_add(struct destination_table *table, uint32_t number,
					  const struct ibv_ah_attr *av)
{
	struct destination *destination = find_spare(table);

	if (destination)
		unlist(table, destination);
	else if (!(destination = append(table)))
		return NULL;
	destination->name.number = number;
	memcpy(&destination->name.av, av, sizeof(*av));
	list(table, destination);
	return destination;
}

void destination_table_free(struct destination_table *table)
{
	for (uint32_t i = 0; i < table->count; i++)
		free(table->all[i]);
	free(table->all);
	free(table);
}
