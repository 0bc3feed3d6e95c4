#include "sockets/history.h"

#include <stddef.h>
#include <sys/mman.h>

enum {
	PEERS = 256,
	/* A peer may be in so many places, so that two which are in use do not evict each other. */
	PLACES = 8,
	/* After so many offers in a row that have not paid, a client expects no better. */
	WASTED_OFFERS = 2,
};

/* How often such a client offers all the same, to learn whether the server has changed. */
#define OFFER_INTERVAL (10 * SECONDS)

static struct peer {
	_Atomic uint64_t key;
	_Atomic uint64_t noted; /* when last */
	_Atomic uint64_t next_offer;
	atomic_uint wasted_offers;
	atomic_bool runs_switch;
	atomic_bool allows_tcp;
} * peers;

void history_share(void)
{
	if (peers)
		return;
	peers = mmap(NULL, PEERS * sizeof(*peers), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (peers == MAP_FAILED)
		peers = NULL;
}

static uint64_t key_of(const union address *address)
{
	bool v6 = address->any.sa_family == AF_INET6;
	const uint32_t *words = v6 ? address->v6.sin6_addr.s6_addr32 : &address->v4.sin_addr.s_addr;
	uint64_t key = (uint64_t)address->v4.sin_port << 32;

	for (int i = 0; i < (v6 ? 4 : 1); i++)
		key = (key ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
	return key;
}

static struct peer *place_of(uint64_t key, unsigned int n)
{
	return &peers[(key / (UINT64_MAX / PEERS + 1) + n) % PEERS];
}

static struct peer *find(const union address *address)
{
	uint64_t key = key_of(address);

	history_share();
	for (unsigned int n = 0; peers && n < PLACES; n++)
		if (place_of(key, n)->key == key)
			return place_of(key, n);
	return NULL;
}

/* A new peer takes the place of the one that was noted longest ago. */
static struct peer *find_or_add(const union address *address)
{
	uint64_t key = key_of(address);
	struct peer *peer = find(address);

	if (!peers)
		return NULL;
	if (!peer) {
		peer = place_of(key, 0);
		for (unsigned int n = 1; n < PLACES; n++)
			if (place_of(key, n)->noted < peer->noted)
				peer = place_of(key, n);
		peer->wasted_offers = 0;
		peer->runs_switch = peer->allows_tcp = false;
		peer->key = key;
	}
	peer->noted = now();
	return peer;
}

bool history_expects_short(const union address *server)
{
	struct peer *peer = find(server);

	if (!peer || !peer->allows_tcp || peer->wasted_offers < WASTED_OFFERS)
		return false;
	if (now() < peer->next_offer)
		return true;
	peer->next_offer = now() + OFFER_INTERVAL;
	return false;
}

void history_note_offer(const union address *server, bool paid)
{
	struct peer *peer = find_or_add(server);

	if (!peer)
		return;
	peer->wasted_offers = paid ? 0 : peer->wasted_offers + 1;
	peer->next_offer = now() + OFFER_INTERVAL;
}

void history_note_switch(const union address *address, bool requires_rdma)
{
	struct peer *peer = find_or_add(address);

	if (!peer)
		return;
	peer->runs_switch = true;
	peer->allows_tcp = !requires_rdma;
}

void history_note_tcp(const union address *server)
{
	struct peer *peer = find_or_add(server);

	if (peer)
		peer->allows_tcp = true;
}

bool history_knows_switch(const union address *address)
{
	const struct peer *peer = find(address);

	return peer && peer->runs_switch;
}

void history_doubt(const union address *server)
{
	struct peer *peer = find(server);

	if (peer)
		peer->allows_tcp = false;
}
